#!/usr/bin/env bash
# Recovery from a cut spine and from a real black hole, and what probing costs a healthy link.
# CUTS (default 1000) and HOLES (default 200) set the numbers of trials.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=../tests/suites/faults/lib.sh
source "$root/tests/suites/faults/lib.sh"

# The lab fails if any operation does, or if an atomic is not applied exactly once.
heading "A cut spine, ${CUTS:-1000} times in real time" Adaptive ' '
for workload in write send read atomic nvme; do
	wanted "cut $workload" || continue
	"$verbena" lab fibre-cut --json --policy adaptive --depth 1 --only cuts --interval 500us \
		--reroute 60s --workload "$workload" --cuts "${CUTS:-1000}" >"$tmp/cuts.json"
	row "cut $workload, median stall" ms '<= 2.6' \
		"$(jq '.trials[0].cuts.stall_ns.p50 / 1e6' "$tmp/cuts.json")"
	row "cut $workload, 99th percentile" ms '<= 5' \
		"$(jq '.trials[0].cuts.stall_ns.p99 / 1e6' "$tmp/cuts.json")"
done

if wanted simulation; then
	need /usr/bin/time
	heading 'Virtual time: 1,000 hosts on 32 leaves' 'All 8' ' '
	/usr/bin/time -f '%e %M' -o "$tmp/usage" "$verbena" lab fibre-cut --sim --hosts 1000 \
		--leaves 32 >/dev/null
	read -r seconds kib <"$tmp/usage"
	row 'simulation, time' s '<= 60' "$seconds"
	row 'simulation, memory' MiB '<= 2048' $((kib / 1024))
fi

between_hosts 9000

if wanted nftables; then
	heading "nftables drops the port in use, ${HOLES:-200} times" Adaptive ' '
	set_trap 1
	start_server "$server_address" on-host 1 "$verbena" run --
	start_stream on-host 2 "$verbena" run -- "$op_stream" write "$server_address" "$port" 0
	for ((hole = 0; hole < ${HOLES:-200}; hole++)); do
		wait_until spring_trap 1
		echo "${heard[1]}e-6"
	done >"$tmp/stalls"
	end_stream
	stop "$server"
	on-host 1 nft delete table ip hole
	row 'nftables, median stall' ms '<= 2.6' "$(median <"$tmp/stalls")"
fi

with_recovery() {
	local run_options=(--recovery "$1")
	perftest "${@:2}"
}

host_counter() {
	on-host "$1" "$verbena" run -- cat "/sys/class/infiniband/verbena0/ports/1/hw_counters/$2"
}

both_hosts() {
	echo $(($(host_counter 1 "$1") + $(host_counter 2 "$1")))
}

# extra_packets PROGRAM [ARG...]: each resent packet and its answer, as a percentage of all.
extra_packets() {
	local sent resent
	sent=$(both_hosts sent_pkts)
	resent=$(both_hosts retransmitted_pkts)
	perftest "$@" >/dev/null
	jq -n "200 * ($(both_hosts retransmitted_pkts) - $resent) / ($(both_hosts sent_pkts) - $sent)"
}

heading 'A healthy link between two namespaces' Adaptive Strict
# The hubs stay, and so do their counters.
for host in 1 2; do
	spawn "hub$host" on-host "$host" "$verbena" run -- ibv_asyncwatch
	wait_for_log "hub$host" 'async event FD'
done
for program in ib_write_bw ib_read_bw; do
	bulk="$program -s 1048576 -n 1500"
	compare "healthy $program, 1 MiB" MiB/s '>= 0.97' "with_recovery adaptive $bulk" \
		"with_recovery strict $bulk"
	compare "healthy $program, extra packets" % '<= 1' "extra_packets $bulk"
done
compare 'healthy ib_send_lat, extra packets' % '<= 1' 'extra_packets ib_send_lat -s 8 -n 20000'
