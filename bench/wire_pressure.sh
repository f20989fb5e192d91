#!/usr/bin/env bash
# RoCEv2 between two network namespaces with small buffers, many QPs and many senders, and its cost.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ib_write_bw iperf3

rounds=${ROUNDS:-3}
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
heading 'RoCEv2 under pressure, MTU 9000' Verbena TCP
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
