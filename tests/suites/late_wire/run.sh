#!/usr/bin/env bash
# late_wire.c. Each case needs a receiver that has never met a process with --wire.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

choose_way mapped "$VB_BUILD/tests/suites/late_wire/late_wire"
server+=("VERBENA_ADDRESS=$loopback")
for case in unicast multicast; do
	run_suite late_wire --peer 'env VERBENA_WIRE=1' "*/$case/*"
done
