#!/usr/bin/env bash
# run.sh [OPTION...]: as root, runs collectives.c with one rank on each of four hosts, which are
# network namespaces on a bridge. The options go to `verbena run`: try --faults faults.yaml.
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=../../tests/lib/lib.sh
source "$here/../../tests/lib/lib.sh"
need mpicc mpirun

mpicc -O2 -o "$tmp/collectives" "$here/collectives.c"
make_hosts 4
# A host's counters last as long as its hub.
for host in 1 2 3 4; do start_hub "hub$host" on-host "$host"; done

# remote-shell gives each rank its host's VERBENA_DIR, and VERBENA_NETDEV=eth0.
export OMPI_MCA_mca_base_param_files=$here/mca-params.conf
timeout 200 on-host 1 mpirun --allow-run-as-root --mca plm_rsh_agent "$here/remote-shell" \
	--mca plm_rsh_no_tree_spawn 1 --host 10.88.0.1,10.88.0.2,10.88.0.3,10.88.0.4 \
	"$verbena" run "$@" -- "$tmp/collectives" </dev/null

for host in 1 2 3 4; do
	printf 'host %d:' "$host"
	for name in sent_bytes fault_drops retransmitted_pkts path_changes; do
		printf ' %s %d' "$name" "$(counter "$name" on-host "$host")"
	done
	echo
done
