#!/usr/bin/env bash
# RoCEv2 between two network namespaces on a veth pair, one processor each, beside TCP.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ib_write_bw ucx_perftest iperf3 jq

mib=1048576
small_buffers=(env "LD_PRELOAD=$VB_BUILD/tests/transport/roce/lesser_kernel.so" VB_LESSER=buffers)

busy_ticks() {
	awk -v pair="^cpu(${cpus[0]}|${cpus[1]})\$" \
		'$1 ~ pair { busy += $2 + $3 + $4 + $7 + $8 } END { print busy }' /proc/stat
}

# cpu_per_byte MIB JOB...: nanoseconds of both processors, polling included, for each byte.
cpu_per_byte() {
	local before
	before=$(busy_ticks)
	"${@:2}" >/dev/null
	awk -v ticks=$(($(busy_ticks) - before)) -v hz="$(getconf CLK_TCK)" -v bytes=$(($1 * mib)) \
		'BEGIN { print ticks / hz * 1e9 / bytes }'
}

tcp_transfer() {
	local port
	port=$(free_port)
	spawn server "${on_server[@]}" iperf3 -s -1 -B "$server_address" -p "$port"
	wait_for_port "$pid" "$port"
	run_client iperf3 -c "$server_address" -p "$port" -n "$1M" -C reno
}

with_small_buffers() {
	local on_server=("${on_server[@]}" "${small_buffers[@]}")
	local on_client=("${on_client[@]}" "${small_buffers[@]}")
	"$@"
}

# with_fault EVENT JOB...: both hosts are in one fabric, with this fault on every link.
with_fault() {
	local run_options=(--faults "$tmp/fault.yaml")
	printf 'version: 1\nevents: [{%s}]\n' "$1" >"$tmp/fault.yaml"
	"${@:2}"
}

# Eight processes on one host write to one process on the other.
eight_senders() {
	local incast=("$verbena" run -- "$VB_BUILD/tests/transport/roce/incast") port server i
	port=$(free_port)
	spawn server "${on_server[@]}" "${incast[@]}" receive "$server_address" "$port" 8
	server=$pid
	wait_for_cm_listener "$server"
	for i in {1..8}; do
		spawn "sender$i" "${on_client[@]}" "${incast[@]}" send "$server_address" "$port" 1000
	done
	finish "$server" || fail "the receiver failed"
	awk -v column="${column:-1}" 'END { print $column }' "$tmp/server.log"
}

between_hosts 9000
heading 'RoCEv2 between hosts, MTU 9000' Verbena TCP
compare 'write, 1 MiB / iperf3' MiB/s '>= 0.9' "perftest ib_write_bw -s $mib -n 2000" tcp_stream
compare 'read, 1 MiB / iperf3' MiB/s '>= 0.9' "perftest ib_read_bw -s $mib -n 2000" tcp_stream
compare 'write, 1 MiB / UCX put' MiB/s '>= 3' "perftest ib_write_bw -s $mib -n 2000" \
	"ucx tcp ucp_put_bw $mib 300"
compare 'send latency, 8 B / UCX tag' us '<= 1' 'perftest ib_send_lat -s 8 -n 20000' \
	'ucx tcp tag_lat 8 20000'
compare 'write latency, 8 B / UCX put' us - 'perftest ib_write_lat -s 8 -n 20000' \
	'ucx tcp ucp_put_lat 8 20000'
compare 'write rate, 8 B / UCX put' M/s - 'column=5 perftest ib_write_bw -s 8 -n 500000' \
	'column=5 ucx tcp ucp_put_bw 8 50000'
compare 'write, 4 KiB' MiB/s - 'perftest ib_write_bw -s 4096 -n 200000'
compare 'processor time, write / iperf3' ns/B - \
	"cpu_per_byte 3000 perftest ib_write_bw -s $mib -n 3000" 'cpu_per_byte 3000 tcp_transfer 3000'
compare '212,992-byte buffers, write' MiB/s - \
	"with_small_buffers perftest ib_write_bw -s $mib -n 1000"
compare '212,992-byte buffers, read' MiB/s - "with_small_buffers perftest ib_read_bw -s $mib -n 1000"
compare '1,000 QPs, write, 64 KiB' MiB/s - 'perftest ib_write_bw -s 65536 -q 1000 -t 4 -n 20 -N'
compare 'eight senders, together' MiB/s - eight_senders
compare 'eight senders, the slowest' MiB/s - 'column=2 eight_senders'
compare 'eight senders, 212,992-byte buffers' MiB/s - 'with_small_buffers eight_senders'

heading 'RoCEv2 with faults, MTU 9000' Faulty Clean
for verb in write read; do
	bulk="perftest ib_${verb}_bw -s $mib -n 2000"
	for fault in 'loss: 1%=0.6' 'reorder: 1%=0.8' 'delay: 5ms=0.3'; do
		target=$([[ $verb == write ]] && echo ">= ${fault#*=}" || echo -)
		compare "$verb, ${fault%=*}" MiB/s "$target" "with_fault '${fault%=*}' $bulk" "$bulk"
	done
done

between_hosts 1500
heading 'RoCEv2 between hosts, MTU 1500' Verbena TCP
compare 'write, 1 MiB, MTU 1500 / iperf3' MiB/s '>= 0.7' \
	"perftest ib_write_bw -s $mib -n 1500" tcp_stream
compare 'read, 1 MiB, MTU 1500 / iperf3' MiB/s '>= 0.7' \
	"perftest ib_read_bw -s $mib -n 1500" tcp_stream
