#!/usr/bin/env bash
# NVMe over RDMA on a file in memory, beside iSCSI on the same file and fio reading it directly.
# The target has one processor and the host another. The iSCSI rows need root, for tgtd.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need jq fio

seconds=1
disk=$(mktemp /dev/shm/verbena-bench.XXXXXX)
at_exit "rm -f $disk"
head -c 256M /dev/urandom >"$disk"

# nvme FIELD PATTERN SIZE DEPTH: FIELD is a jq expression on the JSON of `verbena nvme perf`.
nvme() {
	local command=("$verbena" run "${run_options[@]}" -- "$verbena" nvme) figure
	spawn target "${on_server[@]}" "${command[@]}" serve "$disk" --listen "$server_address" \
		--allow-any-host
	wait_for_log target '^Serving'
	figure=$("${on_client[@]}" "${command[@]}" perf "$server_address" --rw "$2" --bs "$3" \
		--depth "$4" --time "${seconds}s" --json | jq "$1")
	stop "$pid"
	echo "$figure"
}

# direct FIELD PATTERN SIZE: one thread of fio, with pread and pwrite, timing no single I/O.
direct() {
	"${on_server[@]}" fio --name=direct --filename="$disk" --ioengine=psync --rw="$2" --bs="$3" \
		--time_based --runtime="$seconds" --invalidate=0 --norandommap --output-format=json \
		--gtod_reduce=1 |
		jq ".jobs[0].${2#rand} | {iops, bandwidth_bytes_per_second: .bw_bytes} | $1"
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
	local mib='.bandwidth_bytes_per_second/1048576' pattern
	heading "NVMe $1" Verbena fio
	compare "4 KiB random reads, depth 32, $2" IOPS "$3" \
		'nvme .iops randread 4k 32' 'direct .iops randread 4k'
	compare "4 KiB random writes, depth 32, $2" IOPS - \
		'nvme .iops randwrite 4k 32' 'direct .iops randwrite 4k'
	for pattern in read write; do
		compare "128 KiB sequential ${pattern}s, depth 8, $2" MiB/s - \
			"nvme $mib $pattern 128k 8" "direct $mib $pattern 128k"
	done
	compare "4 KiB read latency, depth 1, $2" us - 'nvme .latency_us.p50 randread 4k 1'
}

against_fio 'over shared memory' shm '>= 0.7'
need_root
need tgtd tgtadm iscsi-perf
export TGT_IPC_SOCKET=$tmp/tgtd
against_iscsi 'over shared memory' shm '>= 10'

between_hosts 9000
against_iscsi 'over RoCEv2, between namespaces' wire '>= 2'
against_fio 'over RoCEv2, between namespaces' wire -
