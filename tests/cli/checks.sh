# shellcheck shell=bash
# Assertions for the tests of the command and the hub.
# shellcheck source=tests/lib/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib/lib.sh"

# prints TEXT COMMAND [ARG...]: whether it succeeds with exactly that output.
prints() {
	local wanted=$1
	shift
	printed=$("$@") && [[ $printed == "$wanted" ]]
}

expect_output() {
	prints "$@" || fail "'${*:2}' printed '$printed', not '$1'"
}

# expect_match PATTERN COMMAND [ARG...]: it succeeds, and a line of its output matches.
expect_match() {
	local output
	output=$("${@:2}") || fail "'${*:2}' failed: $output"
	grep -qE -- "$1" <<<"$output" || fail "'${*:2}' did not print '$1' in: $output"
}

# expect_refusal STATUS PATTERN COMMAND [ARG...]: it fails with one line on stderr and no output.
expect_refusal() {
	local status=0 said
	said=$("${@:3}" 2>&1 >"$tmp/output") || status=$?
	((status == $1)) || fail "'${*:3}' exited with $status, not $1: $said"
	[[ $said != *$'\n'* && $said =~ ^verbena:\ .*$2 && ! -s $tmp/output ]] ||
		fail "'${*:3}' did not say '$2' in one line: $said"
}

# holds FILTER: whether jq's FILTER is true of the document in $tmp/json.
holds() {
	jq -e "$1" "$tmp/json" >/dev/null
}

expect_json() {
	holds "$1" || fail "'$1' is not true of: $(jq -c 'del(.. | .counters?)' "$tmp/json")"
}

is_empty() {
	[[ -z $(ls -A "$1") ]]
}

# rping_pair WORD...: verified pings between a server and a client, each run behind those words.
rping_pair() {
	local port
	port=$(free_port)
	spawn server "$@" rping -s -V -C 5 -S 4000 -p "$port"
	wait_until is_cm_listening "$port"
	"$@" rping -c -v -V -C 5 -S 4000 -a 127.0.0.1 -p "$port" >"$tmp/client.log" 2>&1 ||
		fail "the client failed under: $*"
	finish "$pid" || fail "the server failed under: $*"
	expect_output 5 grep -c '^ping data' "$tmp/client.log"
}

is_cm_listening() {
	is_running "$pid" || fail "the server ended before it listened"
	[[ $("$verbena" stat) == *listening*":$1 "* ]]
}
