#!/usr/bin/env bash
# --summary and --require-rdma count what the programs of one run did, and nothing else.
# shellcheck disable=SC2016 # the inner shells expand their own variables
# shellcheck source=../checks.sh
source "$(dirname "$0")/../checks.sh"
need ib_write_bw ibv_devinfo
cd "$tmp"
writer=$VB_BUILD/tests/cli/loopback_write

# stream OPTION...: ten WRITEs of 4 KiB between two runs. Both have the options, and must succeed.
stream() {
	local port command=("$verbena" run --summary --require-rdma "$@" -- ib_write_bw -F -n 10 -s 4096)
	port=$(free_port)
	spawn server "${command[@]}" -p "$port"
	wait_until grep -qsi ":$(printf %04x "$port") " /proc/net/tcp{,6}
	"${command[@]}" -p "$port" 127.0.0.1 >/dev/null 2>client.log || fail "the client failed"
	finish "$pid" || fail "the server failed"
}

stream
expect_match '^verbena: connections: 1 QPs connected, 0 reached' cat client.log
expect_match '^verbena: requests: 10, receives: 0$' cat client.log
expect_match '^verbena: bytes: 40960 \(shm ' cat client.log
expect_match '^verbena: errors: 0, retransmissions: 0, faults struck: 0$' cat client.log
expect_match '^verbena: connections: 1 QPs connected, 1 reached' cat server.log
expect_match '^verbena: bytes: 0$' cat server.log

echo 'events: [{drop: write, nth: 2, count: 2}]' >drops.yaml
stream --faults drops.yaml --address "$loopback"
expect_match '^verbena: bytes: 40960 \(roce 40 KiB\)$' cat client.log
expect_match '^verbena: errors: 0, retransmissions: [1-9][0-9]*, faults struck: 2$' cat client.log

requires() {
	expect_refusal "$1" "--require-rdma: no message was moved: $2" \
		"$verbena" run --require-rdma -- sh -c "$3 >/dev/null"
}
requires 1 'no program opened the device' true
requires 1 'no program opened the device' ibv_devices
requires 1 'the device was opened, but no QP was connected' ibv_devinfo
requires 3 'no program opened' 'exit 3'
# Another run's traffic, on the same device and meanwhile, is not ours.
requires 1 'no program opened' "env -u VERBENA_SUMMARY $writer"

echo 'events: [cut: all]' >cut.yaml
! "$verbena" run --require-rdma --summary --faults cut.yaml --address "$loopback" --ack-timeout 1ms \
	-- "$writer" >cut.log 2>&1 || fail "a run without a link passed"
expect_match 'no message was moved: every request failed' cat cut.log
expect_match '^verbena: errors: 1,' cat cut.log

# Children count, in any directory of their own, and also under a summary of their own.
expect_output transferred "$verbena" run --require-rdma -- sh -c "$writer; :"
expect_output transferred "$verbena" run --require-rdma -- "$verbena" run --dir other --require-rdma "$writer"
expect_output transferred "$verbena" run --require-rdma --dir "$(printf 'long/%.0s' {1..60})" "$writer"

# The program has the caller's input, descriptors and signals, and the status is its own.
expect_output input "$verbena" run --summary cat <<<input 2>/dev/null
for probe in 'ls /proc/self/fd' 'grep ^Sig[BI] /proc/self/status' 'prlimit --nofile'; do
	expect_output "$(sh -c "$probe")" "$verbena" run --summary -- sh -c "$probe" 2>/dev/null
done
spawn waiting "$verbena" run --summary -- sh -c "$writer; exec sleep 600"
wait_for_log waiting transferred
kill -TERM "$pid"
finish "$pid" 2>/dev/null || expect_output TERM kill -l $?
expect_match '^verbena: requests: [1-9]' cat waiting.log
wait_until is_empty "$VERBENA_DIR"
