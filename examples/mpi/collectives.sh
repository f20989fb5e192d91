#!/usr/bin/env bash
# collectives.sh [OPTION...]: runs collectives.c with one rank on each of four hosts, without root. The
# options go to `verbena cluster`: try --faults faults.yaml.
#
# On one host:
#
#   mpicc -O2 -o collectives collectives.c
#   OMPI_MCA_mca_base_param_files=$PWD/mca-params.conf verbena run -- mpirun -n 4 ./collectives
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if [[ $here == */share/doc/verbena/* ]]; then
	verbena=${here%/share/doc/verbena/*}/bin/verbena
else
	verbena=$(realpath -m "${VB_BUILD:-$here/../../build}/verbena")
fi
for name in "$verbena" mpicc mpirun; do
	command -v "$name" >/dev/null || {
		echo "collectives.sh: cannot find $name" >&2
		exit 1
	}
done

# Runs on host0. mpirun reaches the other hosts by ssh, as it would real ones.
job() {
	local host name counters=/sys/class/infiniband/verbena0/ports/1/hw_counters
	timeout 200 mpirun --allow-run-as-root --host host0,host1,host2,host3 "$1" </dev/null || return
	for host in host{0..3}; do
		printf '%s:' "$host"
		for name in sent_bytes fault_drops retransmitted_pkts path_changes; do
			printf ' %s %d' "$name" "$(verbena on "$host" -- cat "$counters/$name")"
		done
		echo
	done
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mpicc -O2 -o "$scratch/collectives" "$here/collectives.c"
export OMPI_MCA_mca_base_param_files=$here/mca-params.conf
"$verbena" cluster --hosts 4 --require-rdma --summary "$@" -- \
	bash -c "$(declare -f job); job \"\$0\"" "$scratch/collectives"
