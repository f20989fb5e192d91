#!/usr/bin/env bash
# middleware.sh WAY: UCX and libfabric with their other transports off, from Debian, and then the
# newest UCX and rdma-core from conda-forge. Verbena's counters must show that the bytes crossed it.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

need ucx_perftest io_demo fi_pingpong
need_conda
choose_way "$1"
# The programs find their libraries beside them, and the cache may be unreadable to the user.
cp -al "$conda" "$tmp/conda" 2>/dev/null || cp -a "$conda" "$tmp/conda"
start_hub server-hub "${server[@]}"
[[ $way != hosts ]] || start_hub client-hub "${client[@]}"

carried() {
	local name sum=0
	for name in sent_bytes rcvd_bytes shm_mapped_bytes shm_cross_copy_bytes shm_ring_bytes; do
		sum=$((sum + $(counter "$name" "${client[@]}")))
	done
	echo "$sum"
}

has_carried() {
	(($(carried) >= $1))
}

# moves BYTES FUNCTION [ARG...]
moves() {
	local before
	before=$(carried)
	"${@:2}"
	patience=5 wait_until has_carried $((before + $1))
}

# ucx TRANSPORTS TEST BYTES
ucx() {
	local command=(env "UCX_TLS=$1" "${bin}ucx_perftest" -p "$port")
	serve tcp "${command[@]}"
	connect "${command[@]}" "$address" -t "$2" -s "$3" -n 100 -w 10
	printed client '^Final: +100 '
}

# io_demo connects through librdmacm, and checks its data.
ucx_rdmacm() {
	local command=(env 'UCX_TLS=rc_verbs,ud_verbs' UCX_SOCKADDR_TLS_PRIORITY=rdmacm
		"${bin}io_demo" -p "$port" -q -d 65536:65536)
	serve cm "${command[@]}"
	spawn client "${client[@]}" "$verbena" run -- "${command[@]}" -o read,write -i 100 -c 1 "$address"
	finish "$pid" || fail "io_demo failed"
	stop "$server_pid"
	! grep -E 'ERROR|corrupt' "$tmp/client.log" "$tmp/server.log" || fail "io_demo reported errors"
}

# libfabric PROVIDER ENDPOINT BYTES
libfabric() {
	local command=(fi_pingpong -p "$1" -e "$2" -S "$3" -I 50 -c)
	serve tcp "${command[@]}" -B "$port"
	connect "${command[@]}" -P "$port" "$address"
	printed client '^[0-9]+k? +50 +=50 '
}

# pingpong KIND [OPTION...]
pingpong() {
	local command=("${bin}ibv_$1_pingpong" -p "$port" -g 0 -n 50 -s 1024 -c "${@:2}")
	serve tcp "${command[@]}"
	connect "${command[@]}" "$address"
}

ping() {
	local options=(-a "$address" -p "$port" -V -C 20 -S 4000)
	serve cm "${bin}rping" -s "${options[@]}"
	connect "${bin}rping" -c -v "${options[@]}"
	printed client '^ping data: rdma-ping-19:'
}

for bin in '' "$tmp/conda/bin/"; do
	echo "UCX $("${bin}ucx_info" -v | grep -oE -m1 '[0-9]+(\.[0-9]+){2}')"
	# UCX 1.22's strong fence reads through a key that only its mlx5 driver makes; on any other
	# device it sends its "invalid key" constant, and gets a remote access error.
	[[ -z $bin ]] || export UCX_FENCE_MODE=weak
	for transports in rc_verbs,ud_verbs ud_verbs; do
		check moves 800 ucx "$transports" tag_lat 8
		for test in tag_bw ucp_put_bw ucp_get; do
			check moves 6553600 ucx "$transports" "$test" 65536
		done
		check moves 800 ucx "$transports" ucp_fadd 8
	done
	check moves 800 ucx rc_verbs,ud_verbs ucp_cswap 8
	check moves 6553600 ucx_rdmacm
done
check moves 51200 pingpong rc -N
check moves 51200 pingpong ud -e
check moves 160000 ping
for bytes in 64 262144; do
	check moves $((50 * bytes)) libfabric verbs msg "$bytes"
	check moves $((50 * bytes)) libfabric 'verbs;ofi_rxm' rdm "$bytes"
done
