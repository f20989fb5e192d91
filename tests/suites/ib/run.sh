#!/usr/bin/env bash
# link.c, on an InfiniBand device. The stock programs and the conformance suite have their own runs.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

choose_way ib "$VB_BUILD/tests/suites/ib/ib_link"
run_suite ib_link "${1:-*}"
