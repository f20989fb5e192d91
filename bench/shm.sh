#!/usr/bin/env bash
# One host: stock perftest over Verbena's shared memory, beside UCX's, and what the device costs.
# PART=mapped, off or costs runs only that table.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ib_write_bw ucx_perftest

mib=1048576

# table SMALL_ITERATIONS TARGET...: the six rows.
table() {
	local n=$1 big="-s $mib -n 3000" put="ucx sm ucp_put_bw $mib 3000"
	compare 'ib_write_lat 8 B : ucp_put_lat' us "$2" \
		"perftest ib_write_lat -s 8 -n $n" 'ucx sm ucp_put_lat 8 500000'
	compare 'ib_send_lat 8 B : tag_lat' us "$3" \
		"perftest ib_send_lat -s 8 -n $n" 'ucx sm tag_lat 8 500000'
	compare 'ib_write_bw 1 MiB : ucp_put_bw' MiB/s "$4" "perftest ib_write_bw $big" "$put"
	compare 'ib_read_bw 1 MiB : ucp_put_bw' MiB/s "$4" "perftest ib_read_bw $big" "$put"
	compare 'ib_send_bw 1 MiB : tag_bw' MiB/s "$5" \
		"perftest ib_send_bw $big" "ucx sm tag_bw $mib 2000"
	compare 'ib_write_bw 8 B : ucp_put_bw' M/s "$6" \
		"column=5 perftest ib_write_bw -s 8 -n $((n * 10)) -N" 'column=5 ucx sm ucp_put_bw 8 5000000'
}

# figure CASE: what a case of tests/suites/resilience reports.
figure() {
	"$verbena" run -- "$VB_BUILD/tests/suites/resilience/resilience" "$1/*" 2>&1 |
		awk '/^figure:/ { print $NF }'
}

# start_up COMMAND...: milliseconds from its start to its end, with no hub running beforehand.
start_up() {
	local started=$EPOCHREALTIME
	VERBENA_DIR=$tmp/cold$SRANDOM "$@" >/dev/null 2>&1 || [[ $1 != "$verbena" ]]
	awk -v from="$started" -v to="$EPOCHREALTIME" 'BEGIN { print (to - from) * 1000 }'
}

if [[ ${PART:-mapped} == mapped ]]; then
	heading 'One host, mapped memory' Verbena UCX
	table 500000 '<= 2' '<= 1.5' '>= 0.85' '>= 2' '>= 0.5'
fi

if [[ ${PART:-off} == off ]]; then
	heading 'One host, --zero-copy off' Verbena UCX
	run_options=(--zero-copy off)
	table 50000 - - - - -
fi

if [[ ${PART:-costs} == costs ]]; then
	heading 'Costs' Verbena Baseline
	start_hub hub
	export VB_HUB_PID=$pid
	compare "Target's processor time, one-sided traffic" % '<= 0.1' \
		'figure speed/target_processor_time'
	rounds=1 compare 'Wake-ups of an idle process and its hub' /s '<= 0' \
		'figure costs/idle_device_never_wakes'
	if wanted 'Start-up'; then
		measure "start_up $verbena run -- ibv_devinfo" 'start_up ibv_devinfo'
		row 'Start-up added to ibv_devinfo, with the hub' ms '<= 20' \
			"$(awk "BEGIN { print ${medians[0]} - ${medians[1]} }")"
	fi
	rounds=1 compare 'Memory of each of 10,000 QPs, depth 16' KiB '<= 32' \
		'figure costs/ten_thousand_qps_are_small'
	compare 'One QP beside 10,000 idle : alone' M/s '>= 0.95' \
		'VB_CROWD=1 figure speed/one_qp_among_idle_ones' 'figure speed/one_qp_among_idle_ones'
fi
