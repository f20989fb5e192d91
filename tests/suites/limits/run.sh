#!/usr/bin/env bash
# limits.c. The limits are the same on every transport.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

choose_way mapped "$VB_BUILD/tests/suites/limits/limits"
run_suite limits "${1:-*}"
