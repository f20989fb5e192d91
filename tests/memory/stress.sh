#!/usr/bin/env bash
# stress.sh [SECONDS [SEED...]]: the stress test of zero copy, for that long with each seed.
# shellcheck source=../lib/ways.sh
source "$(dirname "$0")/../lib/ways.sh"

choose_way mapped "$VB_BUILD/tests/memory/zero_copy"
export VB_SECONDS=${1:-2}
zero_copy=auto suite_patience=$((VB_SECONDS + 100))
(($# > 1)) || set -- "$VB_SECONDS" 1 2 3
for seed in "${@:2}"; do
	VB_SEED=$seed run_suite zero_copy 'stress/*'
done
