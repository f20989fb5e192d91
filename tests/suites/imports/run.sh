#!/usr/bin/env bash
# run.sh WAY [PATTERN]: contexts, PDs, regions and device memory that another process has imported.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

choose_way "$1" "$VB_BUILD/tests/suites/imports/imports"
run_suite imports "${@:2}"
