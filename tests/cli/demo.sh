#!/usr/bin/env bash
# `verbena demo` really moves its bytes, on each kind of device, as a user who is not root.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"
need jq
drop_root

expect_match 'RDMA WRITE, 1 MiB +[0-9.]+ [kMG]B/s' as-user "$verbena" demo
wait_until is_empty "$VERBENA_DIR"

# moves KIND COUNTER OPTION...
moves() {
	local device=(--device "$1" --address "$loopback")
	spawn hub as-user "$verbena" hub "${device[@]}"
	wait_until compgen -G "$VERBENA_DIR/*.socket" >/dev/null
	as-user "$verbena" demo --json "${device[@]}" "${@:3}" >"$tmp/json"
	expect_json ".kind == \"$1\" and .send_latency_ns > 0"
	expect_json '[.write_bytes_per_second, .read_bytes_per_second] | min > 0'
	as-user "$verbena" stat --json >"$tmp/json"
	expect_json ".devices[0].counters.$2 >= 2 * 1048576"
	kill -TERM "$pid"
	finish "$pid"
}
moves roce shm_mapped_bytes
moves roce sent_bytes --wire
moves ib shm_mapped_bytes
moves iwarp sent_bytes
