#!/usr/bin/env bash
# NVMe over RDMA on a file in memory, beside iSCSI on the same file and fio reading it directly;
# fio through `verbena nvme nbd`, beside nbdkit's file plug-in; and the stall of a failover.
# The target has one processor and the host another. The iSCSI rows need root, for tgtd.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need jq fio nbdkit nbdinfo

seconds=1
mib='.bandwidth_bytes_per_second/1048576'
disk=$(mktemp /dev/shm/verbena-bench.XXXXXX)
at_exit "rm -f $disk"
head -c 256M /dev/urandom >"$disk"

# serve ARG...: starts a target, and sets $target.
serve() {
	spawn target "${on_server[@]}" "$verbena" run "${run_options[@]}" -- "$verbena" nvme serve \
		"$disk" --allow-any-host "$@"
	target=$pid
	wait_for_log target '^Serving'
}

# nvme FIELD PATTERN SIZE DEPTH: FIELD is a jq expression on the JSON of `verbena nvme perf`.
nvme() {
	serve --listen "$server_address"
	"${on_client[@]}" "$verbena" run "${run_options[@]}" -- "$verbena" nvme perf "$server_address" \
		--rw "$2" --bs "$3" --depth "$4" --time "${seconds}s" --json | jq "$1"
	stop "$target"
}

# direct FIELD PATTERN SIZE: one thread of fio, with pread and pwrite, timing no single I/O.
direct() {
	"${on_server[@]}" fio --thread --name=direct --filename="$disk" --ioengine=psync --rw="$2" --bs="$3" \
		--time_based --runtime="$seconds" --invalidate=0 --norandommap --output-format=json \
		--gtod_reduce=1 |
		jq ".jobs[0].${2#rand} | {iops, bandwidth_bytes_per_second: .bw_bytes} | $1"
}

# nbd_client FIELD PATTERN SIZE DEPTH: fio on the NBD server that was last spawned, which it stops.
nbd_client() {
	wait_until nbdinfo --can connect "nbd+unix:///?socket=$tmp/nbd.socket" 2>/dev/null
	fio --thread --name=nbd --ioengine=nbd --uri="nbd+unix:///?socket=$tmp/nbd.socket" --rw="$2" --bs="$3" \
		--iodepth="$4" --time_based --runtime="$seconds" --norandommap --gtod_reduce=1 \
		--output-format=json --output="$tmp/fio.json" >"$tmp/client.log"
	sed -n '/^{/,$p' "$tmp/fio.json" |
		jq ".jobs[0].${2#rand} | {iops, bandwidth_bytes_per_second: .bw_bytes} | $1"
	stop "$pid"
	rm -f "$tmp/nbd.socket"
}

# Three processes do not divide among two processors, so in these two jobs none is pinned.
nbd_on_nvme() {
	local on_server=()
	serve
	spawn nbd "$verbena" run -- "$verbena" nvme nbd 127.0.0.1 --unix "$tmp/nbd.socket"
	nbd_client "$@"
	stop "$target"
}

nbd_on_file() {
	spawn nbd nbdkit --foreground --unix "$tmp/nbd.socket" file "$disk"
	nbd_client "$@"
}

# stall PATTERN [OPTION...]: the longest I/O, in ms, of a run in which the port in use goes down.
stall() {
	local first=$loopback second=127.200.${loopback#127.*.} host
	local run_options=(--address "$first" --address "$second" "${@:2}")
	serve --listen "$first" --listen "$second"
	spawn host "${on_client[@]}" "$verbena" run "${run_options[@]}" -- "$verbena" nvme perf \
		"$first,$second" --rw "$1" --depth 8 --time "${seconds}s" --verify --json
	host=$pid
	wait_for_log target "connected to $second"
	# Nothing else runs while it strikes.
	"$verbena" fault port down --host "$first" --at "$((seconds * 500))ms"
	wait "$host" || fail "the host did not survive"
	sed -n '/^{/,$p' "$tmp/host.log" |
		jq 'if .failovers > 0 then .latency_us.max / 1000 else "no failover" end'
	"$verbena" fault clear
	stop "$target"
}

# iscsi DEPTH: random reads of 4 KiB a second.
iscsi() {
	local port name=iqn.2026-01.com.example:disk admin
	port=$(free_port)
	admin=("${on_server[@]}" tgtadm --control-port "$port" --lld iscsi --tid 1)
	spawn tgtd "${on_server[@]}" tgtd --foreground --control-port "$port" \
		--iscsi "portal=$server_address:$port"
	wait_for_port "$pid" "$port"
	wait_until "${admin[@]}" --op new --mode target --targetname "$name" 2>/dev/null
	"${admin[@]}" --op new --mode logicalunit --lun 1 --backing-store "$disk"
	"${admin[@]}" --op bind --mode target --initiator-address ALL
	"${on_client[@]}" iscsi-perf -r -b 8 -m "$1" -t "$seconds" \
		"iscsi://$server_address:$port/$name/1" >"$tmp/client.log"
	stop "$pid"
	grep -oP 'iops average \K[0-9]+' "$tmp/client.log" | tail -n 1
}

against_iscsi() {
	heading "NVMe $1" Verbena iSCSI
	compare "4 KiB random reads, depth 32, $2" IOPS "$3" 'nvme .iops randread 4k 32' 'iscsi 32'
	compare "4 KiB random reads, depth 1, $2" IOPS - 'nvme .iops randread 4k 1' 'iscsi 1'
}

against_fio() {
	heading "NVMe $1" Verbena fio
	compare "4 KiB random reads, depth 32, $2" IOPS "$3" \
		'nvme .iops randread 4k 32' 'direct .iops randread 4k'
	compare "4 KiB random writes, depth 32, $2" IOPS - \
		'nvme .iops randwrite 4k 32' 'direct .iops randwrite 4k'
	compare "128 KiB sequential reads, depth 8, $2" MiB/s "$3" \
		"nvme $mib read 128k 8" "direct $mib read 128k"
	compare "128 KiB sequential writes, depth 8, $2" MiB/s - \
		"nvme $mib write 128k 8" "direct $mib write 128k"
	compare "4 KiB read latency, depth 1, $2" us - 'nvme .latency_us.p50 randread 4k 1'
}

# against_nbdkit LABEL UNIT FIELD PATTERN SIZE DEPTH
against_nbdkit() {
	compare "$1, nbd" "$2" '>= 0.7' "nbd_on_nvme ${*:3}" "nbd_on_file ${*:3}"
}

against_fio 'over shared memory' shm '>= 1'

heading 'fio through NBD' Verbena nbdkit
against_nbdkit '4 KiB random reads, depth 32' IOPS .iops randread 4k 32
against_nbdkit '4 KiB random writes, depth 32' IOPS .iops randwrite 4k 32
against_nbdkit '128 KiB sequential reads, depth 8' MiB/s "$mib" read 128k 8

heading 'NVMe failover when a port goes down' Verbena ' '
for pattern in read write; do
	compare "longest stall of a $pattern, shm" ms '<= 10' "stall rand$pattern"
	compare "longest stall of a $pattern, wire" ms '<= 10' "stall rand$pattern --wire"
done

need_root
need tgtd tgtadm iscsi-perf
export TGT_IPC_SOCKET=$tmp/tgtd
against_iscsi 'over shared memory' shm '>= 10'

between_hosts 9000
against_iscsi 'over RoCEv2, between namespaces' wire '>= 2'
against_fio 'over RoCEv2, between namespaces' wire -
