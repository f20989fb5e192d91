#!/usr/bin/env bash
# Open MPI over UCX: on one host, on four, and on four under loss with a spine cut.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

need_root
need mpicc mpirun
example=$root/examples/mpi

# What all-to-all alone moves from each rank to three others, in three rounds of 256 KiB.
least=$((3 * 3 * 262144))

one_host() {
	local name sum=0
	mpicc -O2 -o "$tmp/collectives" "$example/collectives.c"
	choose_way mapped "$example/mca-params.conf"
	start_hub hub "${server[@]}"
	spawn job "${server[@]}" "OMPI_MCA_mca_base_param_files=$tmp/bin/mca-params.conf" \
		"$verbena" run -- mpirun -n 4 "$tmp/collectives"
	patience=200 finish "$pid" || fail "mpirun failed"
	printed job '^4 ranks verified 12 rounds'
	for name in shm_mapped_bytes shm_cross_copy_bytes shm_ring_bytes; do
		sum=$((sum + $(counter "$name" "${server[@]}")))
	done
	((sum >= 4 * least)) || fail "Verbena carried only $sum bytes"
}

# total COUNTER: its sum over the hosts.
total() {
	grep -oE "$1 [0-9]+" "$tmp/job.log" | awk '{ sum += $2 } END { print sum + 0 }'
}

four_hosts() {
	"$example/collectives.sh" "$@" >"$tmp/job.log" 2>&1 || fail "the example failed"
	printed job '^4 ranks verified 12 rounds'
	(($(total sent_bytes) >= 4 * least)) || fail "Verbena carried too little"
}

four_hosts_with_faults() {
	four_hosts --faults "$example/faults.yaml"
	(($(total fault_drops) > 0 && $(total retransmitted_pkts) > 0)) || fail "nothing was lost"
	(($(total path_changes) > 0)) || fail "no connection changed its path"
}

check four_hosts
check four_hosts_with_faults
check one_host
