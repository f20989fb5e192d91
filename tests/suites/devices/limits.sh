#!/usr/bin/env bash
# A limit that is reached is named: in the program, and in its hub.
# shellcheck source=../../cli/checks.sh
source "$(dirname "$0")/../../cli/checks.sh"
need ib_write_bw ibv_devinfo
export VERBENA_ADDRESS=$loopback

for way in VERBENA_DEVICE=roce VERBENA_DEVICE=iwarp 'VERBENA_WIRE=1 VERBENA_ACK_TIMEOUT=1ms'; do
	read -ra settings <<<"$way"
	start_hub hub env "${settings[@]}"
	env "${settings[@]}" "$verbena" run -- "$VB_BUILD/tests/test_device_limits" "$loopback" ||
		fail "a limit was not named with $way"
	kill "$pid"
	finish "$pid"
done

# many_connections PREFIX...: perftest, with more QPs than those words leave descriptors for.
many_connections() {
	local server command
	command=("$@" "$verbena" run --device iwarp -- ib_write_bw -R -q 130 -n 5 -s 64 -p "$(free_port)")
	spawn server "${command[@]}"
	server=$pid
	wait_for_cm_listener "$server"
	spawn client "${command[@]}" "$loopback"
	! finish "$pid" 2>/dev/null || fail "130 connections fitted under: $*"
	stop "$server"
	expect_match "^verbena: .*ulimit -n" cat "$tmp/client.log" "$tmp/server.log"
	(($(grep -c '^verbena: ' "$tmp/client.log") <= 2)) || fail "the client repeated itself"
}

VERBENA_DIR=$tmp/hard many_connections prlimit --core=0 --nofile=128:128
VERBENA_DIR=$tmp/soft many_connections prlimit --core=0 --nofile=128:1024

# names LIMIT PATTERN: a device that cannot be opened under it says so, in one line.
names() {
	local said
	! said=$(as-user prlimit "$1" "$verbena" run --dir limited -- ibv_devinfo 2>&1) ||
		fail "the device opened under $1"
	expect_output 1 grep -c '^verbena: ' <<<"$said"
	expect_match "^verbena: .*$2" echo "$said"
}
drop_root
names --nproc=1 'ulimit -u'
names --fsize=0 'ulimit -f'
names --fsize=8192 'ulimit -f'
names --fsize=131072 'ulimit -f'
