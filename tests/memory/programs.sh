#!/usr/bin/env bash
# Debian's ucx_perftest, hpcc and Ceph, as an ordinary user on one host: each gives correct results,
# and at least 80% of its bytes go by the mapped way.
# shellcheck source=../lib/ways.sh
source "$(dirname "$0")/../lib/ways.sh"

need ucx_perftest hpcc mpirun.openmpi ceph-mon ceph-osd rados numfmt
examples=$(realpath "$(dirname "$0")/../../examples")
choose_way mapped
cp -r "$examples" "$tmp/bin"
chmod -R a+rX "$tmp/bin"

# is_mostly_mapped NAME: by the summary in its log.
is_mostly_mapped() {
	local all slow
	all=$(sed -n 's/^verbena: bytes: \([0-9]*\) .*/\1/p' "$tmp/$1.log")
	slow=$(grep -oP 'shm (cross-copy|ring) \K[0-9.]+ [KMG]?' "$tmp/$1.log" | tr -d ' ' |
		numfmt --from=iec | awk '{ sum += $1 } END { printf "%.0f", sum }') || slow=0
	printed "$1" 'shm mapped'
	printf '%d%% of %d bytes mapped, ' $((100 - 100 * slow / all)) "$all"
	((5 * slow <= all)) || fail "too little of the traffic was mapped"
}

# ucx TEST BYTES ITERATIONS
ucx() {
	local command=(env 'UCX_TLS=rc_verbs,ud_verbs' ucx_perftest -p "$port")
	serve tcp "${command[@]}"
	spawn client "${client[@]}" "$verbena" run --summary -- "${command[@]}" "$address" \
		-t "$1" -s "$2" -n "$3" -w 100
	finish "$pid" || fail "the client failed"
	finish "$server_pid" || fail "the server failed"
	printed client "^Final: +$3 "
	is_mostly_mapped client
}

hpcc() {
	sed '/ Ps$/s/^[0-9]*/1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
	spawn hpcc as-user env OPENBLAS_NUM_THREADS=1 \
		"OMPI_MCA_mca_base_param_files=$tmp/bin/examples/mpi/mca-params.conf" \
		"$verbena" run --summary -- mpirun.openmpi -n 2 hpcc
	patience=300 finish "$pid" || fail "hpcc failed"
	grep -qx Success=1 hpccoutf.txt || fail "hpcc did not succeed"
	! grep -E 'FAILED|\(failed\)' hpccoutf.txt || fail "a check of hpcc's failed"
	is_mostly_mapped hpcc
}

ceph() {
	spawn ceph as-user env "VB_BUILD=$tmp/bin" "$tmp/bin/examples/ceph/run.sh" --one-host
	patience=300 finish "$pid" || fail "the recipe failed"
	is_mostly_mapped ceph
}

check ucx ucp_put_bw 262144 50000
check ucx tag_bw 8192 1000000
check hpcc
check ceph
