#!/usr/bin/env bash
# FLUSH and ATOMIC WRITE with Linux's rxe, both ways. rxe lends memory for persistence only if it
# is real persistent memory, so as a target it gets FLUSH for visibility alone.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

if [[ ! ${PEER_DIR:-} ]]; then
	need_linux_peer
	build_with_new_headers
	linux-peer "$0" "$flush"
	exit
fi

flush=$1
run=("$verbena" run --netdev wire0 --)

new_file
spawn server "${run[@]}" "$flush" serve 10.77.0.1 7000 "$file"
wait_for_log server listening
guest "$flush use 10.77.0.1 7000" || fail "Linux as the initiator"
finish "$pid" || fail "Verbena as the target"

spawn linux guest "$flush serve 10.77.0.2 7001"
wait_for_log linux listening
"${run[@]}" "$flush" use 10.77.0.2 7001 || fail "Verbena as the initiator"
finish "$pid" || fail "Linux as the target"
