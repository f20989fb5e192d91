# shellcheck shell=bash
# What the tests of `verbena cluster` share. Clusters run without root.
# shellcheck source=../checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../checks.sh"
drop_root
as-user unshare --user --map-current-user --mount --net --pid --fork --mount-proc true ||
	skip "user namespaces are refused"
cluster=(as-user "$verbena" cluster)

# inside FUNCTION [OPTION...]: runs it on host0 of a new cluster, with all other functions at hand.
inside() {
	"${cluster[@]}" "${@:2}" -- bash -c "set -euo pipefail; $(declare -f; declare -p tmp); $1" ||
		fail "$1 failed"
}

# listens HOST PORT: whether it accepts TCP connections there.
listens() {
	[[ $(verbena on "$1" -- ss -Hltn "sport = $2") ]]
}

cm_listens() {
	[[ $(verbena stat) == *listening* ]]
}

# counter_of HOST NAME [DEVICE]
counter_of() {
	verbena on "$1" -- cat "/sys/class/infiniband/${3:-verbena0}/ports/1/hw_counters/$2"
}

# pings SERVER: verified pings from this host.
pings() {
	local server
	verbena on "$1" -- rping -s -V -C 5 -S 4000 2>/dev/null &
	server=$!
	wait_until cm_listens
	expect_output 5 grep -c '^ping data' <(rping -c -v -V -C 5 -S 4000 -a "$1" 2>/dev/null)
	wait "$server" || fail "the server on $1 failed"
}
