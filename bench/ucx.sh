#!/usr/bin/env bash
# One host, a real program: ucx_perftest on Verbena's verbs, beside the same on UCX's own shared
# memory. Then a program that sleeps between messages, beside TCP.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ucx_perftest ib_send_lat qperf

# on_verbena [WRAPPER...] -- TEST BYTES ITERATIONS
on_verbena() {
	local wrapper=("${@:1:$#-4}" "$verbena" run --)
	local on_server=("${on_server[@]}" "${wrapper[@]}") on_client=("${on_client[@]}" "${wrapper[@]}")
	ucx rc_verbs,ud_verbs "${@: -3}"
}

# both LABEL UNIT TARGET TEST BYTES ITERATIONS [WRAPPER...]
both() {
	compare "$1" "$2" "$3" "on_verbena ${*:7} -- $4 $5 $6" "ucx sm $4 $5 $6"
}

# tcp_latency: qperf's microseconds for 8 bytes, one way.
tcp_latency() {
	local port server
	port=$(free_port)
	spawn server "${on_server[@]}" qperf -lp "$port"
	server=$pid
	wait_for_port "$server" "$port"
	"${on_client[@]}" qperf -lp "$port" "$server_address" -t 1 -m 8 -uu tcp_lat |
		awk '$1 == "latency" { print $3 / 1000 }'
	stop "$server"
}

heading 'One host, ucx_perftest' rc_verbs sm
both 'ucp_put_lat 8 B' us '<= 2.5' ucp_put_lat 8 500000
both 'tag_lat 8 B' us '<= 2' tag_lat 8 500000
both 'tag_lat 4 KiB' us '<= 2' tag_lat 4096 200000
both 'ucp_put_bw 256 KiB' MiB/s '>= 0.85' ucp_put_bw 262144 50000
both 'ucp_put_bw 256 KiB, process_vm_writev refused' MiB/s '>= 0.85' ucp_put_bw 262144 50000 \
	"$VB_BUILD/tests/lib/refuse" cross-copy
both 'tag_bw 256 KiB' MiB/s '>= 2' tag_bw 262144 20000
both 'tag_bw 8 KiB' MiB/s '>= 0.6' tag_bw 8192 300000

heading 'One host, waiting for events' Verbena TCP
compare 'ib_send_lat -e 8 B : qperf tcp_lat' us '<= 0.5' \
	'column=6 perftest ib_send_lat -e -s 8 -n 50000' tcp_latency
