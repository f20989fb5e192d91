#!/usr/bin/env bash
# `verbena stat` and `verbena top` show what programs are really doing.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"
need jq rping script

shows() {
	"$verbena" stat --json >"$tmp/json" && holds "$1"
}

# start_pings OPTION...: sets $server and $client, which ping until they are stopped.
start_pings() {
	local run=("$verbena" run --address "$loopback" "$@" --)
	spawn server "${run[@]}" rping -s -S 20000 -p 7174
	server=$pid
	wait_until is_cm_listening 7174
	# shellcheck disable=SC2016 # the inner shell expands it
	spawn client "${run[@]}" bash -c 'exec -a "$0" rping "$@"' $'a"b\\c\e' \
		-c -S 20000 -a "$loopback" -p 7174
	client=$pid
	wait_until shows '[.devices[0].processes[].qps[] | select(.requests > 8)] | length == 2'
}

has_stopped() {
	! grep -h '^State:' "/proc/$1/task/"*/status | grep -v stopped >/dev/null
}

stop_pings() {
	stop "$client"
	stop "$server"
	wait_until is_empty "$VERBENA_DIR"
}

expect_match '^No device is in use' "$verbena" stat
expect_match '^No device is in use' "$verbena" top --count 1 --interval 10ms
shows '.version == 1 and .devices == []'
[[ ! -e $VERBENA_DIR ]] || is_empty "$VERBENA_DIR" || fail "looking started a hub"
expect_refusal 2 'choose one' "$verbena" stat --json --prometheus
expect_refusal 2 "--interval .* not '1'" "$verbena" top --interval 1
expect_refusal 2 "--count .* not '0'" "$verbena" top --count 0

start_pings --zero-copy off
"$verbena" top --json --count 3 --interval 200ms | jq -s . >"$tmp/json"
expect_json 'length == 3 and all(.seconds >= 0.2)'
expect_json "any(.devices[0].qps[0] | .pid == $server and .bytes_per_second > 0)"
expect_match "$server +rping +0x[0-9a-f]{6} +RTS .*shm/.* [kMG]?B/s" \
	"$verbena" top --count 1 --interval 100ms

# Stopped processes are read just the same, and then nothing moves.
kill -STOP "$server" "$client"
wait_until has_stopped "$server"
wait_until has_stopped "$client"
shows ".devices[0] | .kind == \"roce\" and .address == \"$loopback\" and .state == \"active\""
expect_json "[.devices[0].processes[] | {(.program): .pid}] | add ==
	{rping: $server, \"a\\\"b\\\\c?\": $client}"
expect_json '[.devices[0].processes[].qps[0]] | .[0].qpn == .[1].peer_qpn and .[1].qpn == .[0].peer_qpn'
expect_json 'all(.devices[0].processes[].qps[]; .type == "RC" and .state == "RTS" and .transport == "shm")'
expect_json '.devices[0] | .counters.request_bytes == ([.processes[].qps[].bytes] | add)'
expect_json '[.devices[0].processes[].regions[]] | any(.length == 20000 and (.access | index("read")) and
	.mapped == false and .why_not_mapped == "zero copy is switched off")'
expect_json "[.devices[0].connections[] | select(.pid == $client) | [.state, .remote]] ==
	[[\"established\", \"$loopback:7174\"]]"
bytes=$(jq '.devices[0].counters.request_bytes' "$tmp/json")

expect_match "^ *$server +0x[0-9a-f]{6} +RC +RTS +0x[0-9a-f]{6}@$loopback +shm/" "$verbena" stat
expect_match "^ *$client +0x[0-9a-f]+ +19.5 KiB .* no: zero copy is switched off" "$verbena" stat
expect_match "^ *$server +listening +tcp" "$verbena" stat
expect_match '^No device' "$verbena" stat --device ib
expect_match '^No device' "$verbena" stat --address 127.0.0.1

"$verbena" stat --prometheus >"$tmp/metrics"
expect_match "^verbena_request_bytes_total\{kind=\"roce\",address=\"$loopback\"\} $bytes\$" cat "$tmp/metrics"
label='[a-z_]+="([^"\\]|\\["\\])*"'
! grep -vE "^# (HELP|TYPE) verbena_[a-z_]+ .+\$|^verbena_[a-z_]+\{$label(,$label)*\} [0-9.]+\$" \
	"$tmp/metrics" || fail "those lines are not in Prometheus's format"
expect_output '' bash -c "sed 's/ [0-9.]*\$//' '$tmp/metrics' | sort | uniq -d"

"$verbena" top --json --count 1 --interval 20ms >"$tmp/json"
expect_json '[.devices[0].qps[].requests_per_second] == [0, 0]'

# On a terminal it redraws in place until q.
mkfifo "$tmp/keys"
exec 3<>"$tmp/keys"
spawn screen bash -c "exec script -qefc '$verbena top --interval 20ms' /dev/null <'$tmp/keys'"
wait_for_log screen $'\e\\[H.*verbena0'
printf q >&3
finish "$pid"
stop_pings

start_pings --wire
wait_until shows 'all(.devices[0].processes[].qps[]; .transport == "roce" and .round_trip_ns > 0)'
expect_json '.devices[0].counters.sent_pkts > 0'
stop_pings
