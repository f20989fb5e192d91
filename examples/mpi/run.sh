#!/usr/bin/env bash
# The HPC Challenge benchmarks on four hosts, under Open MPI and then under MPICH. Both reach the
# device through UCX. hpcc must pass its own checks.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

# Fetches hpcc's source into the current folder, from where Debian's binary came.
fetch_hpcc() {
	local address suite apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/source.list" -o Dir::Etc::SourceParts=/dev/null
		-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User="$(id -un)")
	read -r _ _ _ _ address suite _ < <(apt-cache madison hpcc) || fail "apt does not know hpcc; run apt-get update"
	mkdir lists
	echo "deb-src $address ${suite/\// }" >source.list
	"${apt[@]}" update
	"${apt[@]}" source --tar-only hpcc >/dev/null
	tar -xf hpcc_*.orig.tar.* --strip-components=1
}

# Debian's hpcc is linked with Open MPI, whose binary interface is not MPICH's.
build_hpcc_for_mpich() (
	say "building Debian's source of hpcc for MPICH, into $cache"
	mkdir -p source "$cache"
	cd source
	fetch_hpcc
	cp hpl/setup/Make.Linux_PII_CBLAS hpl/Make.mpich
	make -j"$(nproc)" arch=mpich CC=mpicc.mpich LINKER=mpicc.mpich MPinc= MPlib= LAlib=-lblas \
		CCFLAGS="\$(HPL_DEFS) -O1 -w -DLONG_IS_64BITS" >../build.log 2>&1
	cp _hpccinf.txt "$cache/hpccinf.txt"
	install hpcc "$cache/hpcc-mpich"
)

# figure NAME: a line of hpcc's summary.
figure() {
	sed -n "s/^$1=//p" hpccoutf.txt
}

# hpcc NAME LAUNCHER...
hpcc() {
	local name
	rm -f hpccoutf.txt
	"${@:2}" >"$1.log" 2>&1
	[[ $(figure Success) == 1 && $(figure CommWorldProcs) == 4 ]] || fail "hpcc did not succeed under $1"
	! grep -E 'FAILED|\(failed\)|[1-9][0-9]* tests completed and failed' hpccoutf.txt || fail "a check failed under $1"
	say "hpcc passed its checks under $1:"
	for name in HPL_Tflops PTRANS_GBs MPIRandomAccess_GUPs MPIFFT_Gflops AvgPingPongLatency_usec AvgPingPongBandwidth_GBytes; do
		say "  $name $(figure "$name")"
	done
}

host_list() {
	echo "$(host 0),$(host 1),$(host 2),$(host 3)"
}

open_mpi() {
	export OMPI_MCA_mca_base_param_files=$here/mca-params.conf
	$rdma || export OMPI_MCA_mca_base_env_list=UCX_TLS=tcp,self
	hpcc 'Open MPI' mpirun.openmpi --allow-run-as-root -n 4 --host "$(host_list)" hpcc
}

mpich() {
	export UCX_TLS=rc_verbs,ud_verbs,self MPIR_CVAR_NOLOCAL=1
	$rdma || UCX_TLS=tcp,self
	hpcc MPICH mpirun.mpich -n 4 -launcher-exec "$(command -v ssh)" -hosts "$(host_list)" "$cache/hpcc-mpich"
}

need_debian hpcc openmpi-bin mpich libmpich-dev libblas-dev gcc make
[[ -x $cache/hpcc-mpich ]] || build_hpcc_for_mpich
# The order of the matrix sets the size of every benchmark.
sed "/ Ns$/s/^[0-9]*/$(by_size 300 2000)/" "$cache/hpccinf.txt" >hpccinf.txt
export OPENBLAS_NUM_THREADS=1
on_cluster 4 open_mpi 10000000
on_cluster 4 mpich 10000000
