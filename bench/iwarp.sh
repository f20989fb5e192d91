#!/usr/bin/env bash
# iWARP between two network namespaces, beside plain TCP and UCX over TCP. All use reno.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ib_write_bw iperf3 ucx_perftest jq

# iwarp on|off PROGRAM [ARG...]: perftest, with or without CRC.
iwarp() {
	local run_options=(--device iwarp --mpa-crc "$1")
	shift
	perftest "$@" -R
}

between_hosts 9000
big='-s 1048576 -n 1500'
heading 'iWARP between two hosts, MTU 9000' Verbena Peer
compare 'write, 1 MiB, no CRC; iperf3' MiB/s '>= 0.8' "iwarp off ib_write_bw $big" tcp_stream
compare 'write, 1 MiB, CRC; iperf3' MiB/s '>= 0.8' "iwarp on ib_write_bw $big" tcp_stream
compare 'read, 1 MiB, CRC; iperf3' MiB/s '>= 0.8' "iwarp on ib_read_bw $big" tcp_stream
compare 'send latency, 8 B, CRC; UCX tag_lat' us '<= 1.1' \
	'iwarp on ib_send_lat -s 8 -n 10000' 'ucx tcp tag_lat 8 10000'
compare 'write latency, 8 B, CRC; UCX put' us - \
	'iwarp on ib_write_lat -s 8 -n 10000' 'ucx tcp ucp_put_lat 8 10000'

between_hosts 1500
heading 'iWARP between two hosts, MTU 1500' Verbena Peer
compare 'write, 1 MiB, CRC, MTU 1500; iperf3' MiB/s - "iwarp on ib_write_bw $big" tcp_stream
