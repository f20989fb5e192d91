#!/usr/bin/env bash
# Each fault of a link strikes Debian's rping, which verifies its data, and leaves its mark.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
# shellcheck source=lib.sh
source "$root/tests/suites/faults/lib.sh"
need rping ibv_rc_pingpong ibv_asyncwatch ib_write_bw

cases=0

begin() {
	echo "== $*"
	fault_file "case$((++cases))" "$@"
	options=(--address "$loopback" --faults "$faults" --ack-timeout 268ms)
	watch_events events "${options[@]}"
	watcher=$pid
	port=$(free_port)
}

ping() {
	spawn server "$verbena" run "${options[@]}" -- rping -s -V -a "$loopback" -p "$port" -S 9000
	wait_for_cm_listener "$pid"
	local server=$pid
	spawn client "$verbena" run "${options[@]}" -- \
		rping -c -v -V -a "$loopback" -p "$port" -S 9000 -C "$1"
	finish "$pid" || fail "rping failed"
	(($(grep -c '^ping data' "$tmp/client.log") == $1)) || fail "rping lost its way"
	rm "$tmp/client.log"
	stop "$server"
}

# conclude JQ_FILTER [COUNTER...]: the filter holds for the fabric, and each counter has risen.
conclude() {
	local name
	fabric_has "$1" || fail "not $1: $("$verbena" fault show)"
	for name in "${@:2}"; do
		(($(counter "$name" "${options[@]}") > 0)) || fail "$name did not rise"
	done
	stop "$watcher"
	# The next case gets a new hub, with fresh counters.
	wait_until hubs_have_left
}

struck='all(.faults[]; .hits > 0)'

begin 'loss: 5%' 'burst-loss: 2%, length: 3'
ping 60
conclude "$struck" fault_drops retransmitted_pkts

begin 'delay: 10ms' 'jitter: 1ms'
started=${EPOCHREALTIME/./}
ping 3
# Each ping is at least four round trips.
((${EPOCHREALTIME/./} - started >= 3 * 8 * 10000)) || fail "the packets were not delayed"
conclude "$struck"

# The client exits while its last acknowledgement is still being delayed.
begin 'delay: 50ms'
pingpong=("$verbena" run "${options[@]}" -- ibv_rc_pingpong -g 0 -e -n 2 -p "$port")
spawn server "${pingpong[@]}"
wait_for_port "$pid" "$port"
"${pingpong[@]}" 127.0.0.1 >"$tmp/client.log"
finish "$pid" || fail "a delayed packet was lost with its sender"
conclude "$struck"

begin 'reorder: 10%, by: 2ms'
ping 40
conclude "$struck" out_of_seq_request

begin 'duplicate: 20%'
ping 30
conclude "$struck" duplicate_request

begin 'corrupt: 5%'
ping 60
conclude "$struck" rx_icrc_errors

begin 'drop: read-response, nth: 5' 'drop: send, nth: 3, count: 2' 'drop: cm-req'
ping 10
conclude '[.faults[].hits] == [1, 2, 1] and ([.links[].lost] | add) == 4' fault_drops

# The spines take turns to be down, so that no path lasts.
settings=$'start: first-packet\ntopology: {reroute: never}' \
	begin 'at: 40ms, flap: spine0, down: 40ms, up: 40ms' \
	'at: 80ms, flap: spine1, down: 40ms, up: 40ms' 'delay: 1ms'
ping 40
conclude '.faults[0].hits > 0 and .faults[1].hits > 0' recovered_by_probe path_changes

begin 'rate: 200Mbit/s, ecn: 16KiB'
spawn server "$verbena" run "${options[@]}" -- ib_write_bw -F -n 100 -p "$port"
wait_for_port "$pid" "$port"
"$verbena" run "${options[@]}" -- ib_write_bw -F -n 100 -p "$port" --report_gbits 127.0.0.1 \
	>"$tmp/client.log"
finish "$pid"
awk '$1 == 65536 { ok = $4 > 0 && $4 <= 0.2 } END { exit !ok }' "$tmp/client.log" ||
	fail "the rate was not limited"
conclude "$struck" np_ecn_marked_roce_packets np_cnp_sent rp_cnp_handled

# The clock starts with the connection request, which is lost, and repeated after the restoration.
settings='start: first-packet' begin 'cut: spines' 'at: 100ms, restore: spine1'
fabric_has '.clock_ns == null' || fail "the clock did not wait for a packet"
ping 5
wait_until fabric_has '.links[0].state == "rerouted"'
conclude '.faults[0].hits > 0 and .links[1].state == "up"'
