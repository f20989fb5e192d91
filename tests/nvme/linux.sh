#!/usr/bin/env bash
# linux.sh roce|iwarp: Linux's nvme-rdma host on our target, and our host on Linux's nvmet-rdma.
# Over RoCE also ext4, admin commands and recovery.
kind=$1
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need_linux_peer
need nvme fio mkfs.ext4 e2fsck debugfs

if [[ ! ${PEER_DIR:-} ]]; then
	[[ $kind == roce ]] || peer_options=(--siw)
	# Two processors give two I/O queues.
	LINUX_PEER_CPUS=2 linux-peer "${peer_options[@]}" "$0" "$kind"
	exit
fi

export VERBENA_DEVICE=$kind
patience=120
nqn=nqn.2026-01.com.example:disks
host_nqn=nqn.2026-01.com.example:linux
names="--hostnqn $host_nqn --hostid 5f0e3c52-7b1d-4c7e-9a43-0d6e2b8f1a94"
serve_options=("$tmp/raw.img" "$tmp/ext4.img" --listen 10.77.0.1 --nqn "$nqn"
	--allow-host "$host_nqn")

in_guest() {
	guest "set -euo pipefail; $*" || {
		guest 'dmesg | tail -n 30' >&2
		fail "in the guest: $*"
	}
}

has_disks() {
	guest 'test -b /dev/nvme0n1 -a -b /dev/nvme0n2'
}

is_live() {
	[[ $(guest 'cat /sys/class/nvme/nvme0/state') == live ]]
}

connect() {
	local uuid seen
	echo "Discovering and connecting"
	in_guest 'modprobe -a nvme-rdma nvmet-rdma ext4'
	in_guest "nvme discover -t rdma -a 10.77.0.1 -s 4420 $names" | tee "$tmp/discover.log"
	grep -q "subnqn: *$nqn" "$tmp/discover.log" || fail "discovery did not list the subsystem"
	in_guest "nvme connect -t rdma -a 10.77.0.1 -s 4420 -n $nqn $names --reconnect-delay 1"
	wait_until has_disks
	uuid=$("${nvme[@]}" identify 10.77.0.1 --host-nqn "$host_nqn" --json | jq -r '.namespaces[0].uuid')
	# Linux scans namespaces in parallel, so their names need not follow their numbers.
	raw=nvme0n1 ext4=nvme0n2
	[[ $(in_guest "cat /sys/block/$raw/nsid") == 1 ]] || raw=nvme0n2 ext4=nvme0n1
	seen=$(in_guest "cat /sys/block/$raw/uuid /sys/class/nvme/nvme0/queue_count")
	[[ $seen == "$uuid"$'\n3' ]] || fail "expected the UUID $uuid and 3 queues, got: $seen"
}

verify_with_fio() {
	echo "fio, with verification"
	in_guest "fio --name=mixed --filename=/dev/$raw --direct=1 --ioengine=libaio --iodepth=16 \
		--rw=randwrite --bssplit=512/15:4k/40:12k/20:128k/20:1m/5 --size=8m --numjobs=2 \
		--offset_increment=8m --cpus_allowed=0,1 --cpus_allowed_policy=split \
		--verify=crc32c --verify_fatal=1 --verify_state_save=0 --minimal" >"$tmp/fio.log"
}

use_ext4() {
	echo "ext4"
	in_guest "mkfs.ext4 -q /dev/$ext4; mkdir /run/mnt; mount /dev/$ext4 /run/mnt
		cp $PEER_DIR/image /run/mnt/; fstrim /run/mnt; umount /run/mnt"
	e2fsck -fn "$tmp/ext4.img"
	debugfs -R 'cat image' "$tmp/ext4.img" 2>/dev/null | cmp - "$PEER_DIR/image"
}

use_admin_commands() {
	echo "Logs, resizing and reset"
	in_guest 'nvme smart-log /dev/nvme0 -o json' | jq -e '.host_write_commands | tonumber > 0'
	truncate -s 128M "$tmp/raw.img"
	wait_until guest "grep -qx 262144 /sys/block/$raw/size"
	in_guest 'echo 1 >/sys/class/nvme/nvme0/reset_controller'
	wait_until is_live
}

# write_through MEBIBYTES BREAK MEND: Linux writes during an outage, and the data arrives.
write_through() {
	local writer
	eval "$2"
	spawn writer guest "dd if=$PEER_DIR/image of=/dev/$raw bs=1M seek=$1 oflag=direct conv=fsync"
	writer=$pid
	wait_until guest '! grep -q live /sys/class/nvme/nvme0/state'
	eval "$3"
	finish "$writer" || fail "the write did not survive: $2"
	cmp -i "0:$(($1 << 20))" -n 2097152 "$PEER_DIR/image" "$tmp/raw.img"
}

use_linux_target() {
	echo "Our host on Linux's target"
	in_guest "truncate -s 16M /run/disk.img; cd /sys/kernel/config/nvmet
		mkdir -p subsystems/$nqn-linux/namespaces/1 ports/1; cd subsystems/$nqn-linux
		echo 1 >attr_allow_any_host; echo 1 >namespaces/1/buffered_io
		echo -n /run/disk.img >namespaces/1/device_path; echo 1 >namespaces/1/enable
		cd ../../ports/1; echo rdma >addr_trtype; echo ipv4 >addr_adrfam
		echo 10.77.0.2 >addr_traddr; echo 4420 >addr_trsvcid
		ln -s ../../subsystems/$nqn-linux subsystems/"
	holds "any(.subsystems[]; .nqn == \"$nqn-linux\")" discover 10.77.0.2
	holds '.model == "Linux" and .namespaces[0].bytes == 16777216' identify 10.77.0.2
	for size in 4k 128k; do
		holds '.verified and .reconnects == 0' \
			perf 10.77.0.2 --rw randwrite --bs "$size" --depth 8 --time 500ms --verify
	done
	"${nvme[@]}" write 10.77.0.2 "$PEER_DIR/image"
	in_guest "cmp -n 2097152 $PEER_DIR/image /run/disk.img"
	"${nvme[@]}" read 10.77.0.2 - --length 2M | cmp - "$PEER_DIR/image"
}

truncate -s 64M "$tmp/raw.img" "$tmp/ext4.img"
head -c 2M /dev/urandom >"$PEER_DIR/image"
serve "${serve_options[@]}"
connect
verify_with_fio
if [[ $kind == roce ]]; then
	use_ext4
	use_admin_commands
	echo "A link toggle"
	write_through 32 'ip link set wire0 down' 'ip link set wire0 up'
	echo "A target restart"
	# shellcheck disable=SC2016 # write_through evaluates them
	write_through 40 'stop "$target"' 'serve "${serve_options[@]}"'
fi
in_guest "nvme disconnect -n $nqn"
stop_target
use_linux_target
