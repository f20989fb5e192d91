#!/usr/bin/env bash
# RoCEv2 between two network namespaces on a veth pair, one processor each, beside TCP with reno.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ib_write_bw ucx_perftest iperf3 jq

mib=1048576

# against_tcp MTU TARGET
against_tcp() {
	between_hosts "$1"
	wanted "1 MiB, MTU $1 / iperf3" || return 0
	heading "RoCEv2 between hosts, MTU $1" Verbena TCP
	measure "perftest ib_write_bw -s $mib -n 2000" tcp_stream "perftest ib_read_bw -s $mib -n 2000"
	row "write, 1 MiB, MTU $1 / iperf3" MiB/s "$2" "${medians[0]}" "${medians[1]}"
	row "read, 1 MiB, MTU $1 / iperf3" MiB/s "$2" "${medians[2]}" "${medians[1]}"
}

against_tcp 1500 '>= 0.7'
against_tcp 9000 '>= 0.9'

heading 'RoCEv2 beside UCX over TCP, MTU 9000' Verbena UCX
compare 'write, 1 MiB / UCX put' MiB/s '>= 3' "perftest ib_write_bw -s $mib -n 2000" \
	"ucx tcp ucp_put_bw $mib 300"
compare 'send latency, 8 B / UCX tag' us '<= 1' 'perftest ib_send_lat -s 8 -n 10000' \
	'ucx tcp tag_lat 8 10000'
compare 'write latency, 8 B / UCX put' us - 'perftest ib_write_lat -s 8 -n 10000' \
	'ucx tcp ucp_put_lat 8 10000'
compare 'write rate, 8 B / UCX put' M/s - 'column=5 perftest ib_write_bw -s 8 -n 500000' \
	'column=5 ucx tcp ucp_put_bw 8 50000'
