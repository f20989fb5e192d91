# shellcheck shell=bash
# What the NVMe shell tests share.
# shellcheck source=../lib/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib/lib.sh"
need jq

# The commands, as the tests run them.
nvme=("$verbena" nvme)
verbena_command=("$verbena")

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

nbd_has_started() {
	is_running "$1" || fail "the NBD server ended before it listened"
	grep -q '^Serving' "$tmp/nbd.log"
}

# serve_nbd ARG...: starts `verbena nvme nbd`, and sets $nbd to its process and $uri to its export.
serve_nbd() {
	spawn nbd "${nvme[@]}" nbd "$@" --unix "$tmp/nbd.socket"
	nbd=$pid
	# shellcheck disable=SC2034 # for the caller
	uri="nbd+unix:///?socket=$tmp/nbd.socket"
	wait_until nbd_has_started "$nbd"
}

stop_nbd() {
	kill -TERM "$nbd"
	finish "$nbd" || fail "the NBD server did not stop cleanly"
}

# target_has JQ_CONDITION: it is true of the one target that `verbena stat --json` lists.
target_has() {
	"${verbena_command[@]}" stat --json | jq -e ".nvme_targets | length == 1 and (.[0] | $1)" >/dev/null
}
