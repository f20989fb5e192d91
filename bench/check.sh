#!/usr/bin/env bash
# What --check costs: stock programs under the checker, beside the same without it. Each figure is
# a time, so each ratio says how many times slower the checked run is.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ucx_perftest ib_write_bw

rounds=${ROUNDS:-3}
mib=1048576

# checked JOB...: UCX's own bugs would fail a run now and then.
checked() {
	VERBENA_CHECK=1 VERBENA_CHECK_SUPPRESS=$root/examples/check/ucx.supp "$@"
}

# per_message BYTES JOB...: microseconds, from a job that prints MiB/s.
per_message() {
	"${@:2}" | awk -v bytes="$1" '{ print bytes / 1.048576 / $1 }'
}

ucx_on_verbena() {
	local on_server=("${on_server[@]}" "$verbena" run --) on_client=("${on_client[@]}" "$verbena" run --)
	ucx rc_verbs,ud_verbs "$@"
}

# both LABEL JOB
both() {
	compare "$1" us '<= 10' "checked $2" "$2"
}

heading 'One host, time for each message' --check Without
both 'ucx_perftest tag_bw 64 KiB' 'per_message 65536 ucx_on_verbena tag_bw 65536 100000'
for test in write send; do
	both "ib_${test}_lat 8 B" "perftest ib_${test}_lat -s 8 -n 100000"
done
for test in write read send; do
	both "ib_${test}_bw 1 MiB" "per_message $mib perftest ib_${test}_bw -s $mib -n 5000 -N"
done
both 'ib_write_bw 8 B' 'per_message 8 perftest ib_write_bw -s 8 -n 5000000 -N'
