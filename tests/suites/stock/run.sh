#!/usr/bin/env bash
# run.sh WAY: Debian's own RDMA programs, unmodified, over one of the ways in tests/lib/ways.sh.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

need ibv_devinfo rping ib_write_bw fio qperf ibstat
choose_way "$1"

devices() {
	"${client[@]}" "$verbena" run -- ibv_devices >"$tmp/client.log"
	printed client '^\s+verbena0\s+[0-9a-f]{16}$'
	"${client[@]}" "$verbena" run -- ibv_devinfo -v >"$tmp/client.log"
	printed client 'state:\s+PORT_ACTIVE'
	printed client 'max_qp:\s+[1-9]'
	case $way in
	ib) printed client 'link_layer:\s+InfiniBand' ;;
	iwarp*) printed client 'transport:\s+iWARP' ;;
	*) printed client "GID\[ +0\]:\s+::ffff:[0-9.]+, RoCE v2" ;;
	esac
}

# pingpong KIND [OPTION...]
pingpong() {
	local command=("ibv_$1_pingpong" -p "$port" -n 50 -c "${@:2}")
	[[ $way == ib ]] || command+=(-g 0)
	[[ $1 != ud ]] || command+=(-s 1024)
	serve tcp "${command[@]}"
	connect "${command[@]}" "$address"
	printed client '^50 iters in'
	! grep -q 'invalid data' "$tmp/server.log" || fail "the server received wrong bytes"
}

pingpong_without_gid() {
	serve tcp ibv_rc_pingpong -p "$port"
	spawn client "${client[@]}" "$verbena" run -- ibv_rc_pingpong -p "$port" "$address"
	! finish "$server_pid" || fail "RoCE worked without a GID"
	printed server 'need a GID.*-g 0'
	stop "$pid"
}

pingpong_with_another_device() {
	serve tcp ibv_rc_pingpong -g 0 -p "$port"
	spawn client "${client[@]}" "$verbena" run --dir "$tmp/elsewhere" -- \
		ibv_rc_pingpong -g 0 -p "$port" "$address"
	! finish "$pid" || fail "two separate hosts on loopback reached each other"
	printed client 'no answer.*--netdev.*--dir'
	stop "$server_pid"
}

# ping ADDRESS [OPTION...]
ping() {
	local options=(-a "$1" -p "$port" -V -C 20 -S 4000 "${@:2}")
	serve cm rping -s "${options[@]}"
	connect rping -c -v "${options[@]}"
	printed client 'ping data: rdma-ping-19:'
}

cmatose() {
	serve cm ucmatose -b "$address" -p "$port" -c 4 "$@"
	connect ucmatose -s "$address" -p "$port" -c 4 "$@"
	printed client 'return status 0'
}

daddy() {
	serve cm udaddy -b "$address" -c 2
	connect udaddy -s "$address" -c 2
	printed client 'return status 0'
}

multicast() {
	local from=$address
	[[ $way != hosts ]] || from=10.88.0.2
	spawn server "${server[@]}" "$verbena" run -- stdbuf -oL mckey -m 239.1.2.3 -b "$address"
	server_pid=$pid
	wait_for_log server 'joined'
	connect mckey -s -m 239.1.2.3 -b "$from"
	printed server 'data transfers complete'
}

server_and_client() {
	serve cm rdma_server -s "$address" -p "$port"
	connect rdma_client -s "$address" -p "$port"
	printed client 'rdma_client: end 0'
}

# x_server_and_client r|x
x_server_and_client() {
	serve cm rdma_xserver -p "$port" -c "$1"
	connect rdma_xclient -s "$address" -p "$port" -c "$1"
	printed client 'rdma_xclient: end 0'
	printed server 'rdma_xserver: end 0'
}

stream() {
	local options=(-p "$port" -S 70000 -C 5 -I 5 -T verify "$@")
	serve cm rstream -b "$address" "${options[@]}"
	connect rstream -s "$address" "${options[@]}"
	printed client '^custom '
}

copy() {
	head -c 3000001 /dev/urandom >original
	chmod a+r original
	serve cm rcopy -p "$port"
	"${client[@]}" timeout 60 "$verbena" run -- rcopy original "$address:$tmp/copy" -p "$port" \
		>"$tmp/client.log"
	wait_until cmp -s original copy
	stop "$server_pid"
}

# perftest PROGRAM [OPTION...]
perftest() {
	local command=("$@" -F -p "$port" -n 20)
	if [[ " $* " == *' -R '* ]]; then serve cm "${command[@]}"; else serve tcp "${command[@]}"; fi
	connect "${command[@]}" "$address"
	printed client '^ *[0-9]+ +20 +[0-9.]+ +[0-9.]+'
}

# fio_rdma VERB
fio_rdma() {
	local job=(fio --name=job --ioengine=rdma --port="$port" --bs=64k --size=4m --thread)
	# fio has neither flow control nor RNR retries, so the server posts a receive for each block.
	serve cm "${job[@]}" --rw=read --iodepth=64
	connect "${job[@]}" --rw=write --iodepth=4 --hostname="$address" --verb="$1"
	printed client 'err= 0'
	printed client 'io=4096KiB'
}

ib_stat() {
	"${client[@]}" "$verbena" run -- ibstat >"$tmp/client.log"
	printed client 'State: Active'
	printed client 'Base lid: [1-9]'
}

q_perf() {
	local tests=(rc_lat rc_bw rc_rdma_read_bw rc_rdma_write_lat ver_rc_fetch_add uc_lat uc_bw
		ud_lat ud_bw)
	serve tcp qperf -lp "$port"
	connect qperf -lp "$port" -t 1 "$address" "${tests[@]}" quit
	(($(grep -cE '(latency|bw|msg_rate) += +[0-9]' "$tmp/client.log") >= ${#tests[@]})) ||
		fail "qperf did not report every test"
}

check devices
if [[ $way != iwarp* ]]; then
	for kind in rc uc ud srq; do
		check pingpong "$kind"
		check pingpong "$kind" -e
	done
	check pingpong rc -N
	for program in ib_{write,read,send}_bw; do check perftest "$program" -c XRC; done
	check ping "$address" -q
	check x_server_and_client x
	check daddy
	check multicast
fi
if [[ $way == mapped ]]; then
	check pingpong_without_gid
	check pingpong_with_another_device
fi
check ping "$address"
case $way in
mapped) ! grep -qsw lo /proc/net/if_inet6 || check ping ::1 ;;
hosts) check ping fd88::1 ;;
esac
check cmatose
check cmatose -m
check server_and_client
check x_server_and_client r
check stream
check stream -T blocking
check copy
for program in ib_{write,read,send,atomic}_{lat,bw}; do
	[[ $way == iwarp* ]] || check perftest "$program"
	check perftest "$program" -R
done
for verb in write read send; do check fio_rdma "$verb"; done
if [[ $way == ib ]]; then
	check ib_stat
	check q_perf
fi
