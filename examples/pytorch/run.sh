#!/usr/bin/env bash
# PyTorch trains a small model on two hosts, twice: as a parameter server over its RPC, which speaks
# verbs itself, and with DistributedDataParallel over Gloo, under --rsockets. Each time the loss must
# fall, and match that of one process at every step.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

# train MODE
train() {
	on 1 /usr/bin/python3 "$here/train.py" "$1" 1 "$(by_size 40 400)" >"$1-rank1.log" 2>&1 &
	/usr/bin/python3 "$here/train.py" "$1" 0 "$(by_size 40 400)" 2>"$1-rank0.log"
	wait $!
}

parameter_server() {
	if $rdma; then train rpc; else train rpc-tcp; fi
}

data_parallel() {
	train ddp
}

need_debian python3-torch
export MASTER_ADDR=host0 MASTER_PORT=29500 GLOO_SOCKET_IFNAME=eth0 TP_SOCKET_IFNAME=eth0
# At each step the model's megabyte goes each way.
least=$(($(by_size 40 400) * 2000000))
on_cluster 2 parameter_server "$least"
on_cluster 2 data_parallel "$least" --rsockets
