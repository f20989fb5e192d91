#!/usr/bin/env bash
# flush.sh [PROGRAM]: FLUSH and ATOMIC WRITE over each transport that has them. A FLUSH to
# persistence must leave the file clean, and fail if it cannot be synced. Without PROGRAM, flush.c
# is built with headers that are newer than Verbena's.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need strace

flush=${1:-}
[[ $flush ]] || build_with_new_headers

# exchange 'OPTIONS' [COMMAND...]: a server, under COMMAND, and a client. Returns the client's status.
exchange() {
	local options server status=0
	read -ra options <<<"$1 --address $loopback"
	shift
	new_file
	spawn server "$@" "$verbena" run "${options[@]}" -- "$flush" "$role" "$loopback" 7000 "$file"
	server=$pid
	wait_for_log server listening
	spawn client "$verbena" run "${options[@]}" -- "$flush" use "$loopback" 7000 "$file"
	finish "$pid" || status=$?
	((status != 0)) || finish "$server" || fail "the server failed"
	stop "$server"
	return "$status"
}

for role in delegate serve; do
	for options in '' '--zero-copy off' '--device ib' --wire; do
		exchange "$options" || fail "$role with '$options'"
	done
	for options in '' --wire; do
		! exchange "$options" strace -f -o /dev/null -e trace=msync -e inject=msync:error=EIO ||
			fail "$role with '$options': a FLUSH succeeded though its sync failed"
		grep -q 'opcode 8: remote operation error' "$tmp/client.log" || fail "$role with '$options'"
	done
done

! exchange '--device iwarp' || fail "iWARP has no FLUSH"
grep -q 'rdma_create_qp_ex.*not supported' "$tmp/client.log" || fail "iWARP must say EOPNOTSUPP"
