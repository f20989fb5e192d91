#!/usr/bin/env bash
# run.sh WAY [PATTERN]: kills, costs and the hub's death, over one of the ways in tests/lib/ways.sh.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

choose_way "$1" "$VB_BUILD/tests/suites/resilience/resilience"
topics='kills|costs|mapped|hub'
if [[ $way != mapped ]]; then
	topics='kills|costs|hub'
	export VB_KILLS=${VB_KILLS:-200}
fi
start_hub hub "${server[@]}"
hub=$pid
VERBENA_LOG=off VB_HUB_PID=$hub suite_patience=380 run_suite resilience "${2:-@($topics)/*}"
stop "$hub"

# A hub that starts on demand takes over from the killed one, and leaves nothing when it goes.
"${server[@]}" "$verbena" run -- ibv_devinfo >/dev/null
nothing_is_left() {
	! grep -qsF "$tmp/bin/" /proc/[0-9]*/maps && [[ -z $(ls -A "$VERBENA_DIR") ]]
}
wait_until nothing_is_left
