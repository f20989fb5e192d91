#!/usr/bin/env bash
# Without mapped memory, small messages to a target that polls go through shared memory all the
# same, and arrive right. The peers are Debian's.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"
need ibv_rc_pingpong ib_send_lat
(($(nproc) >= 2)) || skip "a target polls only if it has a processor of its own"

choose_way cross-copy
start_hub hub "${server[@]}"

# has_carried BYTES PROGRAM...: runs a pair, and tells whether so much has gone without a system call.
has_carried() {
	port=$(free_port)
	serve tcp "${@:2}" -p "$port"
	connect "${@:2}" -p "$port" "$address"
	! grep 'invalid data' "$tmp/server.log" || fail "$2 got wrong bytes"
	(($(counter shm_ring_bytes "${server[@]}") >= $1))
}

# Its buffers are for receiving only, so every message travels with its completion.
has_carried $((2 * 100 * 4096)) ibv_rc_pingpong -g 0 -c -s 4096 -n 100 ||
	fail "SENDs of 4 KiB took a system call"
# Its buffers can be written remotely, so the target must copy in turn. It does while it runs.
wait_until has_carried $((2 * 100 * 4096 + 20 * 8192)) ib_send_lat -F -s 8192 -n 200
