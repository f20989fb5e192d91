# shellcheck shell=bash
# What the NVMe shell tests share.
# shellcheck source=../lib/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib/lib.sh"
need jq

# The command, as the tests run it.
nvme=("$verbena" nvme)

has_started() {
	is_running "$1" || fail "the target ended before it listened"
	grep -q '^Serving' "$tmp/target.log"
}

# serve ARG...: starts a target, waits until it listens, and sets $target to its process.
serve() {
	spawn target "${nvme[@]}" serve "$@"
	target=$pid
	wait_until has_started "$target"
}

stop_target() {
	kill -TERM "$target"
	finish "$target" || fail "the target did not stop cleanly"
}

# refused STATUS PATTERN ARG...: `verbena nvme ARG...` exits so, after one line that matches.
refused() {
	local status=0 said
	said=$(timeout 60 "${nvme[@]}" "${@:3}" 2>&1 >/dev/null) || status=$?
	[[ $status == "$1" && $said =~ $2 && $said != *$'\n'* ]] ||
		fail "nvme ${*:3}: expected status $1 and /$2/, got $status and: $said"
}

# holds JQ_CONDITION ARG...: `verbena nvme ARG... --json` prints a document for which it is true.
holds() {
	local document
	document=$("${nvme[@]}" "${@:2}" --json) || fail "nvme ${*:2} failed"
	jq -e "$1" <<<"$document" >/dev/null || fail "nvme ${*:2}: '$1' is false for $document"
}
