#!/usr/bin/env bash
# run.sh WAY [PATTERN]: XRC between processes.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

choose_way "$1" "$VB_BUILD/tests/suites/xrc/xrc"
run_suite xrc "${@:2}"
