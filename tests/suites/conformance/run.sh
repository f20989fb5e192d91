#!/usr/bin/env bash
# run.sh WAY [PATTERN]: the conformance suite over one of the ways in tests/lib/ways.sh.
# The way `rxe` runs it on Linux's own device instead, to compare.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

suite=$VB_BUILD/tests/suites/conformance/conformance
if [[ $1 == rxe ]]; then
	need_linux_peer
	linux-peer guest "$suite '${2:-*}'"
else
	choose_way "$1" "$suite"
	run_suite conformance "${2:-*}"
fi
