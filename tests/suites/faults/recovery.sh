#!/usr/bin/env bash
# Recovery as a program meets it: timeouts in force, a cut, a paused peer, and no path at all.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
# shellcheck source=lib.sh
source "$root/tests/suites/faults/lib.sh"

retry_exceeded=12
settings='topology: {reroute: never}' fault_file healthy
a=(--address "$host_a" --faults "$faults")
b=(--address "$host_b" --faults "$faults")

# connect OPERATION RDMA_OPTION_ID_ACK_TIMEOUT RUN_OPTION...: the second may be empty.
connect() {
	start_server "$host_a" "$verbena" run "${a[@]}" --
	start_stream "$verbena" run "${b[@]}" "${@:3}" -- "$op_stream" "$1" "$host_a" "$port" 0 ${2:+"$2"}
}

disconnect() {
	end_stream
	stop "$server"
}

# expect_timeout VALUE RDMA_OPTION_ID_ACK_TIMEOUT RUN_OPTION...: at both ends.
expect_timeout() {
	connect write "${@:2}"
	((timeout == $1)) || fail "the timeout is $timeout with '${*:2}', and not $1"
	wait_for_log server "^timeout $1\$"
	disconnect
}

# Both hubs stay, and so do their counters.
watch_events a "${a[@]}"
watch_events b "${b[@]}"

expect_timeout 17 ''
expect_timeout 14 14
expect_timeout 16 '' --ack-timeout 262ms
expect_timeout 19 14 --ack-timeout 2.1s

# With no ack timeout to speak of and no rerouting, only probes can save these.
for operation in write send read atomic; do
	connect "$operation" 30
	for spine in 0 1 0 1; do
		"$verbena" fault cut "spine$spine"
		mark
		"$verbena" fault clear
	done
	disconnect
done
(($(counter recovered_by_probe "${b[@]}") >= 12)) || fail "the cuts were not met by probes"
(($(counter recovered_by_timeout "${b[@]}") == 0)) || fail "a timeout was needed"

echo "== a peer that is paused for 100 ms"
for operation in send atomic; do
	connect "$operation" 14
	mark
	kill -STOP "$server"
	sleep 0.1
	kill -CONT "$server"
	mark
	((heard[1] > 50000000)) || fail "the pause was not felt"
	disconnect
done

echo "== every path is dead"
for recovery in strict adaptive; do
	connect write 13 --recovery "$recovery"
	timeouts=$(counter local_ack_timeout_err "${b[@]}")
	probes=$(counter probes_sent "${b[@]}")
	"$verbena" fault cut all
	expect_failure "$retry_exceeded"
	((heard[2] >= 8 * (4096 << 13))) || fail "$recovery gave up after ${heard[2]} ns"
	(($(counter local_ack_timeout_err "${b[@]}") - timeouts >= 8)) || fail "too few timeouts"
	probed=$(($(counter probes_sent "${b[@]}") > probes))
	[[ $recovery$probed == @(strict0|adaptive1) ]] || fail "$recovery: probing was $probed"
	grep -F "$host_a" "$tmp/client.log" || fail "no line on stderr names the peer"
	"$verbena" fault clear
	stop "$server"
done
