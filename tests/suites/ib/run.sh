#!/usr/bin/env bash
# link.c, on an InfiniBand device. The stock programs and the conformance suite have their own runs.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

choose_way ib "$VB_BUILD/tests/suites/ib/ib_link"
run_suite ib_link "${1:-*}"

# What another_lid_reaches_nobody was told, on RC and on UD.
[[ -z ${1:-} ]] || exit 0
for line in 'at LID 2: no answer.*; no port has LID 2' 'will be lost, since no port has LID 2'; do
	grep -q "^verbena: .*$line" "$tmp/suite.output" || fail "no line said: $line"
done
! grep -e --netdev "$tmp/suite.output" || fail "an option that the device refuses was recommended"
