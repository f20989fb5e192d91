#!/usr/bin/env bash
# run.sh [PATTERN]: moving pages must not change what a correct program observes.
# shellcheck source=../lib/ways.sh
source "$(dirname "$0")/../lib/ways.sh"

choose_way mapped "$VB_BUILD/tests/memory/zero_copy"
run_suite zero_copy "$@"

# The kernel accounts for root's pinned pages differently.
if ((EUID == 0)); then
	VERBENA_DIR=$tmp/root "$verbena" run -- "$tmp/bin/zero_copy" 'moving/io_uring*'
fi
