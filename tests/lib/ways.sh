# shellcheck shell=bash
# Running two ends over a chosen transport and kind of device, as a user who is not root.

# shellcheck source=tests/lib/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

# choose_way WAY [FILE...]: calls drop_root with the files, and sets
#
#   server, client    arrays to put before `"$verbena" SUBCOMMAND`; options travel as variables
#   address           where the server is reached
#   traffic_counter   the hardware counter that shows bytes going this way
#
# The ways: mapped, cross-copy and ring (shared memory), ib, wire, iwarp, hosts and iwarp-hosts.
choose_way() {
	local options=() refusals=()
	way=$1 address=127.0.0.1 traffic_counter=sent_bytes
	drop_root "$VB_BUILD/tests/lib/refuse" "${@:2}"
	case $way in
	mapped) traffic_counter=shm_mapped_bytes ;;
	ib) options=(VERBENA_DEVICE=ib) traffic_counter=shm_mapped_bytes ;;
	cross-copy)
		options=(VERBENA_ZERO_COPY=off) traffic_counter=shm_cross_copy_bytes
		[[ $(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0) == 0 ]] ||
			skip "Yama refuses cross-process copies here"
		;;
	ring)
		options=(VERBENA_ZERO_COPY=off) traffic_counter=shm_ring_bytes
		refusals=("$tmp/bin/refuse" cross-copy)
		;;
	wire) address=$loopback options=(VERBENA_WIRE=1 "VERBENA_ADDRESS=$loopback") ;;
	iwarp) address=$loopback options=(VERBENA_DEVICE=iwarp "VERBENA_ADDRESS=$loopback") ;;
	hosts) ;;
	iwarp-hosts) options=(VERBENA_DEVICE=iwarp) ;;
	*) fail "no such way: $way" ;;
	esac
	server=(as-user "${refusals[@]}" env "${options[@]}")
	client=("${server[@]}")
	if [[ $way == *hosts ]]; then
		make_hosts 2
		address=10.88.0.1
		server=(on-host 1 "${server[@]}")
		client=(on-host 2 "${client[@]}")
	else
		export VB_ADDRESS=$address
	fi
}

# serve tcp|cm COMMAND...: starts a server, and waits until it listens on TCP port $port or with
# librdmacm.
serve() {
	spawn server "${server[@]}" "$verbena" run -- "${@:2}"
	server_pid=$pid
	if [[ $1 == tcp ]]; then wait_for_port "$pid" "$port"; else wait_for_cm_listener "$pid"; fi
}

# connect COMMAND...: runs the client. Both it and the server must succeed.
connect() {
	spawn client "${client[@]}" "$verbena" run -- "$@"
	finish "$pid" || fail "the client failed: $*"
	finish "$server_pid" || fail "the server failed: $*"
}

# printed NAME PATTERN
printed() {
	grep -qE -- "$2" "$tmp/$1.log" || fail "the $1 did not print '$2'"
}

# check FUNCTION [ARG...]: one named check, with a fresh $port. ONLY is a pattern that picks some.
check() {
	local started=${EPOCHREALTIME/./}
	[[ $* =~ ${ONLY:-.} ]] || return 0
	port=$(free_port)
	printf '%s: ' "$*"
	"$@"
	echo "ok in $(((${EPOCHREALTIME/./} - started) / 1000)) ms"
}

# run_suite PROGRAM [ARG...]: runs a suite of tests/harness, and shows all but the passed cases.
run_suite() {
	local status=0 options=(--counter "$traffic_counter") prefix=("${server[@]}")
	case $way in
	# Few cases have enough traffic to make their memory hot.
	mapped | ib) options+=(--passive-target) prefix+=("VERBENA_ZERO_COPY=${zero_copy:-eager}") ;;
	cross-copy) options+=(--passive-target) ;;
	*hosts)
		# Only root may start the peers in the other namespace.
		prefix=("${prefix[@]/#as-user/env}")
		options+=(--peer "${client[*]} $verbena run --")
		;;
	esac
	# A cancelled thread leaves its frames poisoned, and ASan then trips over its own signal stack.
	export ASAN_OPTIONS=use_sigaltstack=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
	spawn suite "${prefix[@]}" "$verbena" run -- "$tmp/bin/$1" "${options[@]}" "${@:2}"
	patience=${suite_patience:-280} finish "$pid" || status=$?
	awk '/^(\[=|\[ +PASSED|figure)/ { print; next } /^\[ +OK \]/ { held = ""; next }
		{ held = held $0 "\n" } /^\[ +(FAILED|ERROR)/ { printf "%s", held; held = "" }
		END { printf "%s", held }' "$tmp/suite.log"
	mv "$tmp/suite.log" "$tmp/suite.output"
	return "$status"
}
