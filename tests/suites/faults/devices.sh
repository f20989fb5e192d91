#!/usr/bin/env bash
# Each fault of a device strikes Debian's programs: from a file, and live over shared memory.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
# shellcheck source=lib.sh
source "$root/tests/suites/faults/lib.sh"
need ibv_asyncwatch ibv_rc_pingpong ibv_devinfo

# pingpong RUN_OPTION...: an endless pair, as $server and $client.
pingpong() {
	port=$(free_port)
	local command=("$verbena" run "$@" -- stdbuf -oL ibv_rc_pingpong -g 0 -e -n 1000000000 -p "$port")
	spawn server "${command[@]}"
	server=$pid
	wait_for_port "$server" "$port"
	spawn client "${command[@]}" 127.0.0.1
	client=$pid
	wait_for_log client 'remote address'
}

# expect_end PID LOG PATTERN
expect_end() {
	! finish "$1" || fail "the $2 did not fail"
	grep -qE "$3" "$tmp/$2.log" || fail "the $2 did not say '$3'"
}

port_is() {
	"$verbena" run "${@:2}" -- ibv_devinfo | grep "state:.*PORT_$1" >/dev/null
}

echo "== timed events"
fault_file timed 'at: 300ms, port: down, for: 700ms' 'at: 1500ms, fatal: all, program: ibv_asyncwatch'
watch_events events --address "$loopback" --faults "$faults"
wait_for_log events DEVICE_FATAL
[[ $(grep -o 'IBV_EVENT_[A-Z_]*' "$tmp/events.log" | xargs) == \
	"IBV_EVENT_PORT_ERR IBV_EVENT_PORT_ACTIVE IBV_EVENT_DEVICE_FATAL" ]] || fail "wrong events"
stop "$pid"

echo "== the Nth call"
fault_file call 'fail: ibv_create_cq, errno: EPERM'
! "$verbena" run --address "$loopback" --faults "$faults" -- ibv_rc_pingpong 2>"$tmp/call.log" ||
	fail "ibv_create_cq did not fail"
grep -q "Couldn't create CQ" "$tmp/call.log" || fail "something else failed"

fault_file nth 'fail: ibv_post_send, nth: 7, errno: ENOSPC'
start_server "$loopback" "$verbena" run --address "$loopback" --faults "$faults" --
stream=("$verbena" run --address "$loopback" --faults "$faults" -- "$op_stream")
"${stream[@]}" write "$loopback" "$port" 5 </dev/null | grep -x 'done 6' || fail "six calls must work"
stop "$server"
start_server "$loopback" "$verbena" run --address "$loopback" --faults "$faults" --
! "${stream[@]}" write "$loopback" "$port" 6 </dev/null 2>"$tmp/nth.log" || fail "no call failed"
grep -q 'ibv_post_send: No space left' "$tmp/nth.log" || fail "the seventh call gave another error"
stop "$server"

echo "== a QP error, from a file"
settings='start: first-packet' fault_file qp 'at: 200ms, qp-error: all'
pingpong --address "$loopback" --faults "$faults"
expect_end "$client" client 'Failed status (Work Request Flushed|transport retry)'
stop "$server"

echo "== live, over shared memory"
export VERBENA_DIR=$tmp/live
watch_events events
watcher=$pid

pingpong
qpn=$(sed -n 's/.*local address.*QPN \(0x[0-9a-f]*\).*/\1/p' "$tmp/client.log")
"$verbena" fault qp-error "$qpn"
expect_end "$client" client 'Failed status Work Request Flushed'
fabric_has '.faults[0].hits == 1' || fail "not exactly one QP was struck"
stop "$server"

pingpong
"$verbena" fault fail ibv_post_send --nth 100 --pid "$client"
expect_end "$client" client "Couldn't post send"
stop "$server"

"$verbena" fault port down
wait_for_log events PORT_ERR
port_is DOWN
"$verbena" fault port up
wait_for_log events PORT_ACTIVE
port_is ACTIVE

pingpong
"$verbena" fault fatal --program ibv_rc_pingpong
expect_end "$client" client 'Failed status|Couldn.t|poll CQ failed'
! grep -q FATAL "$tmp/events.log" || fail "another program was struck"
"$verbena" fault fatal
wait_for_log events DEVICE_FATAL
stop "$watcher"
