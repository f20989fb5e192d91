#!/usr/bin/env bash
# run.sh [PATTERN]: moving pages must not change what a correct program observes.
# shellcheck source=../lib/ways.sh
source "$(dirname "$0")/../lib/ways.sh"

choose_way mapped "$VB_BUILD/tests/memory/zero_copy"
export VB_VERBENA=$verbena
zero_copy=auto
if (($#)); then
	run_suite zero_copy "$@"
	exit
fi
run_suite zero_copy '!(@(alone|stress|figures)/*)'

# Each of these leaves its process unfit for another.
for name in descriptors_may_be_closed_and_reused a_fork_needs_no_descriptor \
	a_fork_at_the_mapping_limit_shares_nothing mlockall_does_not_fill_the_queues \
	mappings_leave_room_under_an_address_space_limit; do
	run_suite zero_copy "alone/$name/*"
done

# The kernel accounts for root's pinned pages differently.
if ((EUID == 0)); then
	VERBENA_DIR=$tmp/root "$verbena" run -- "$tmp/bin/zero_copy" 'pins/*' >"$tmp/root.log" 2>&1 ||
		fail "the cases of pins failed as root"
fi

plain=("${server[@]}")
server=(as-user "$tmp/bin/refuse" cross-copy env)
run_suite zero_copy '@(keys/*|moving/every_operation*)'
server=(as-user "$tmp/bin/refuse" ptrace env)
run_suite zero_copy 'alone/without_ptrace*'
server=("${plain[@]}")
zero_copy=eager run_suite zero_copy 'alone/eagerly*'
