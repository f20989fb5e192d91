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

# Enough for a program, but not for its queue memory. Only root may be able to raise it.
ulimit -l 1048576 2>/dev/null || true

# Each of these leaves its process unfit for another.
for name in descriptors_may_be_closed_and_reused a_fork_needs_no_descriptor \
	a_fork_at_the_mapping_limit_shares_nothing mlockall_does_not_fill_the_queues \
	nor_does_a_later_mlockall mappings_leave_room_under_an_address_space_limit \
	under_a_debugger_pages_stay_until_it_has_gone; do
	run_suite zero_copy "alone/$name/*"
done

# The kernel accounts for root's pinned and locked pages differently.
if ((EUID == 0)); then
	for cases in 'pins/*' 'alone/nor_does_a_later_mlockall/*'; do
		VERBENA_DIR=$tmp/root "$verbena" run -- "$tmp/bin/zero_copy" "$cases" >"$tmp/root.log" 2>&1 ||
			fail "$cases failed as root"
	done
fi

plain=("${server[@]}")
server=(as-user "$tmp/bin/refuse" cross-copy env)
run_suite zero_copy '@(keys/*|moving/every_operation*)'
# LeakSanitizer needs ptrace too.
server=(as-user "$tmp/bin/refuse" ptrace env LSAN_OPTIONS=detect_leaks=0)
run_suite zero_copy 'alone/without_ptrace*'
server=("${plain[@]}")
zero_copy=eager run_suite zero_copy 'alone/eagerly*'
