#!/usr/bin/env bash
# A port that is down pauses a connection without ending it; a QP forced into error ends it.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need rping
export VERBENA_DEVICE=iwarp VERBENA_ADDRESS=$loopback

frames() {
	"$verbena" run -- cat /sys/class/infiniband/verbena0/ports/1/hw_counters/sent_pkts
}

has_sent_more_than() {
	(($(frames) > $1))
}

is_paused() {
	local before
	before=$(frames)
	sleep 0.3
	! has_sent_more_than "$before"
}

port=$(free_port)
spawn server "$verbena" run -- rping -s -p "$port" -V
server=$pid
wait_for_port "$server" "$port"
spawn client "$verbena" run -- rping -c -a "$loopback" -p "$port" -V
wait_until has_sent_more_than 20

"$verbena" fault port down
wait_until is_paused
paused_at=$(frames)
"$verbena" fault port up
wait_until has_sent_more_than $((paused_at + 20))
! grep -q DISCONNECT "$tmp"/{server,client}.log || fail "the connection did not survive"

"$verbena" fault qp-error all --pid "$pid"
wait_for_log server DISCONNECT
