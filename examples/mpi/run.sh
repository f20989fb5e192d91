#!/usr/bin/env bash
# run.sh [OPTION...]: as root, runs collectives.c with one rank on each of four hosts, which are
# network namespaces on a bridge. The options go to `verbena run`: try --faults faults.yaml.
#
# One host needs neither root nor this script:
#
#   mpicc -O2 -o collectives collectives.c
#   OMPI_MCA_mca_base_param_files=$PWD/mca-params.conf mpirun -n 4 verbena run -- ./collectives
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/usr/sbin:/sbin
if [[ $here == */share/doc/verbena/* ]]; then
	verbena=${here%/share/doc/verbena/*}/bin/verbena
else
	verbena=$(realpath -m "${VB_BUILD:-$here/../../build}/verbena")
fi

fail() {
	echo "run.sh: $*" >&2
	exit 1
}

((EUID == 0)) || fail "network namespaces need root; the top of this file shows how to do without"
for name in "$verbena" mpicc mpirun ip; do
	command -v "$name" >/dev/null || fail "cannot find $name"
done

# remote-shell finds host N's namespace and runtime directory through this.
EXAMPLE_DIR=$(mktemp -d /tmp/verbena-mpi.XXXXXX)
export EXAMPLE_DIR
net=${EXAMPLE_DIR##*/} namespaces=() hubs=()

clean_up() {
	set +e
	((${#hubs[@]} == 0)) || kill "${hubs[@]}"
	wait
	for name in "${namespaces[@]}"; do ip netns delete "$name"; done
	rm -rf "$EXAMPLE_DIR"
}
trap clean_up EXIT

add_namespace() {
	ip netns add "$net-$1"
	namespaces+=("$net-$1")
	ip -n "$net-$1" link set lo up
}

# on N COMMAND [ARG...]
on() {
	local words=("${@:2}")
	"$here/remote-shell" "10.88.0.$1" "exec ${words[*]@Q}"
}

mpicc -O2 -o "$EXAMPLE_DIR/collectives" "$here/collectives.c"

add_namespace switch
ip -n "$net-switch" link add br0 up mtu 9000 type bridge
for host in 1 2 3 4; do
	add_namespace "$host"
	ip -n "$net-switch" link add "port$host" type veth peer eth0 netns "$net-$host"
	ip -n "$net-switch" link set "port$host" mtu 9000 master br0 up
	ip -n "$net-$host" address add "10.88.0.$host/24" dev eth0
	ip -n "$net-$host" link set eth0 mtu 9000 up
	# A host's counters last as long as its hub.
	"$here/remote-shell" "10.88.0.$host" "exec ${verbena@Q} hub" &
	hubs+=($!)
done
for host in 1 2 3 4; do
	until [[ $(on "$host" "$verbena" stat) == *'port active'* ]]; do
		((SECONDS < 60)) || fail "host $host has no working device"
		sleep 0.1
	done
done

export OMPI_MCA_mca_base_param_files=$here/mca-params.conf
on 1 timeout --foreground 200 mpirun --allow-run-as-root --mca plm_rsh_agent "$here/remote-shell" \
	--mca plm_rsh_no_tree_spawn 1 --host 10.88.0.1,10.88.0.2,10.88.0.3,10.88.0.4 \
	"$verbena" run "$@" -- "$EXAMPLE_DIR/collectives" </dev/null

counters=/sys/class/infiniband/verbena0/ports/1/hw_counters
for host in 1 2 3 4; do
	printf 'host %d:' "$host"
	for name in sent_bytes fault_drops retransmitted_pkts path_changes; do
		printf ' %s %d' "$name" "$(on "$host" "$verbena" run -- cat "$counters/$name")"
	done
	echo
done
