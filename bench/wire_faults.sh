#!/usr/bin/env bash
# RoCEv2 between two network namespaces with loss, reordering and delay, beside the clean link.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ib_write_bw

# with_fault EVENT JOB...: both hosts are in one fabric, with this fault on every link.
with_fault() {
	local run_options=(--faults "$tmp/fault.yaml")
	printf 'version: 1\nevents: [{%s}]\n' "$1" >"$tmp/fault.yaml"
	"${@:2}"
}

faults=('loss: 1%' 'reorder: 1%' 'delay: 5ms')
targets=('>= 0.6' '>= 0.8' '>= 0.3')

between_hosts 9000
heading 'RoCEv2 with faults, MTU 9000' Faulty Clean
for verb in write read; do
	wanted "$verb" || continue
	bulk="perftest ib_${verb}_bw -s 1048576 -n 1500"
	jobs=()
	for fault in "${faults[@]}"; do jobs+=("with_fault '$fault' $bulk"); done
	measure "${jobs[@]}" "$bulk"
	for i in "${!faults[@]}"; do
		row "$verb, 1 MiB, ${faults[i]}" MiB/s "${targets[i]}" "${medians[i]}" "${medians[-1]}"
	done
	targets=(- - -)
done
