#!/usr/bin/env bash
# A Ceph cluster whose every message travels by RDMA: a monitor, two storage daemons and a client,
# each on its own host. It stores objects twice over, gives them back whole, and runs `rados bench`.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

configure() {
	local messenger=async+posix
	! $rdma || messenger=async+rdma
	cat >ceph.conf <<-END
		[global]
		fsid = $fsid
		mon_host = $monitor
		ms_type = $messenger
		ms_async_rdma_device_name = verbena0
		ms_async_rdma_gid_idx = 0
		# The defaults register 4 GiB in each daemon.
		ms_async_rdma_send_buffers = 128
		ms_async_rdma_receive_buffers = 1024
		ms_async_rdma_receive_queue_len = 256
		ms_async_op_threads = 1
		ms_bind_msgr1 = false
		auth_cluster_required = none
		auth_service_required = none
		auth_client_required = none
		keyring = /dev/null
		run_dir = $work
		crash_dir = $work
		log_file = $work/\$name.log
		mon_cluster_log_file = /dev/null
		mon_data = $work/mon
		mon_data_avail_crit = 0
		paxos_propose_interval = 0.05
		osd_data = $work/osd\$id
		osd_objectstore = memstore
		memstore_device_bytes = 16G
		osd_class_update_on_start = false
		osd_crush_chooseleaf_type = 0
		osd_pool_default_size = 2
		osd_pool_default_pg_autoscale_mode = off
	END
	export CEPH_CONF=$work/ceph.conf
}

start_daemons() {
	monmaptool --create --fsid "$fsid" --addv a "$monitor" monmap >/dev/null
	ceph-mon -i a --mkfs --monmap monmap
	on 1 ceph-mon -i a -f >mon.out.log 2>&1 &
	ceph >/dev/null 2>>setup.log <<-END
		osd create
		osd create
		osd pool create objects 8
	END
	for id in 0 1; do
		mkdir "osd$id"
		ceph-osd -i "$id" --mkfs --no-mon-config 2>>setup.log
		on $((id + 2)) ceph-osd -i "$id" -f --public-addr "$(address_of $((id + 2)))" >"osd$id.out.log" 2>&1 &
	done
}

in_pool() {
	rados -p objects "$@" 2>>rados.log
}

# From one byte to many of the messenger's buffers.
store_and_fetch() {
	local bytes sizes=(1 131073 "$(by_size 5000001 60000001)")
	for bytes in "${sizes[@]}"; do
		head -c "$bytes" /dev/urandom >object
		in_pool put "object$bytes" object
		in_pool get "object$bytes" - | cmp - object || fail "an object of $bytes bytes came back changed"
	done
	say "objects of ${sizes[*]} bytes came back whole"
}

# bench MODE OPTION...: reading checks each object's contents.
bench() {
	in_pool bench "$(by_size 1 10)" "$@" -t 8 >"bench-$1.log"
	say "rados bench $1: $(awk '/^Bandwidth/ { print $NF }' "bench-$1.log") MB/s"
}

job() {
	fsid=$(</proc/sys/kernel/random/uuid)
	monitor="[v2:$(address_of 1):3300]"
	configure
	start_daemons
	store_and_fetch
	bench write -b 1M --max-objects 2000 --no-cleanup
	bench rand
}

need_debian ceph-mon ceph-osd ceph-common
on_cluster 4 job 15000000
