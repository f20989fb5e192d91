#!/usr/bin/env bash
# linux.sh roce|iwarp: Linux's nvme-rdma host on our target, and our host on Linux's nvmet-rdma.
# Over RoCE also ext4, admin commands, recovery, and two paths.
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
	in_guest 'nvme smart-log /dev/nvme0 -n 2 -o json' | jq -e '.host_write_commands | tonumber > 0'
	"$verbena" fault disk-error read-error --blocks 120000 --namespace 1
	! guest "dd if=/dev/$raw of=/dev/null skip=120000 count=1 iflag=direct" || fail "a bad block was read"
	in_guest "dd if=/dev/$raw of=/dev/null skip=120001 count=1 iflag=direct"
	"$verbena" fault clear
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

# paths_are STATE STATE: the ANA states of Linux's paths to the one namespace, by their addresses.
paths_are() {
	# shellcheck disable=SC2016 # the guest expands them
	[[ $(guest 'for path in /sys/block/nvme*c*n*; do
		echo "$(<"$path/device/address") $(<"$path/device/state") $(<"$path/ana_state")"
	done' | sort | cut -d ' ' -f 2- | xargs) == "live $1 live $2" ]]
}

# Prints how many writes the path to this address has had from its present controller.
writes_on() {
	"$verbena" stat --json | jq "[.nvme_targets[].controllers[] | select(.path == \"$1:4420\")][-1].writes + 0"
}

has_more_writes() {
	is_running "$fio" || fail "fio has failed"
	(($(writes_on "$1") > $2 + 100))
}

use_two_paths() {
	local paths=(10.77.0.1 10.77.2.1) path before disk
	echo "connect-all finds two paths to one namespace, under names of any form"
	ip address add 10.77.2.1/24 dev wire0
	serve "$tmp/raw.img" --listen "${paths[0]}" --listen "${paths[1]}" --nqn testnqn --allow-host linux
	in_guest "ip address add 10.77.2.2/24 dev eth0
		nvme connect-all -t rdma -a ${paths[0]} -s 4420 ${names/$host_nqn/linux} \
			--reconnect-delay 1 --keep-alive-tmo 3 --nr-io-queues 1"
	wait_until paths_are optimized optimized
	disk=$(in_guest 'ls /dev/nvme*n*')
	[[ $disk =~ ^/dev/nvme[0-9]+n1$ ]] || fail "Linux has not one disk, but: $disk"

	spawn fio in_guest "until [[ -e $PEER_DIR/enough ]]; do
		fio --name=paths --filename=$disk --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite \
			--bssplit=4k/70:64k/30 --size=16m --loops=2 --verify=crc32c --verify_backlog=64 \
			--verify_fatal=1 --verify_state_save=0 --minimal; done"
	fio=$pid
	for path in 0 1; do
		echo "Verified I/O follows ANA to ${paths[path]}, and goes on when that is cut"
		"${nvme[@]}" ana "${paths[path]}" optimized
		"${nvme[@]}" ana "${paths[1 - path]}" non-optimized
		if ((path == 0)); then
			wait_until paths_are optimized non-optimized
		else
			wait_until paths_are non-optimized optimized
		fi
		before=$(writes_on "${paths[path]}")
		wait_until has_more_writes "${paths[path]}" "$before"
		before=$(writes_on "${paths[1 - path]}")
		"$verbena" fault port down --host "${paths[path]}"
		wait_until has_more_writes "${paths[1 - path]}" "$before"
		"$verbena" fault port up --host "${paths[path]}"
	done
	touch "$PEER_DIR/enough"
	finish "$fio" || fail "fio failed"
	wait_until paths_are non-optimized optimized
	in_guest 'nvme disconnect -n testnqn'
	stop_target
}

# Its ports lead to the same namespace, but discovery on each lists only that one.
use_linux_paths() {
	local ports=/sys/kernel/config/nvmet/ports both=10.77.0.2,10.77.0.2:4421
	echo "Our host follows the ANA states of Linux's target"
	in_guest "cd $ports; mkdir 2; cd 2; echo rdma >addr_trtype; echo ipv4 >addr_adrfam
		echo 10.77.0.2 >addr_traddr; echo 4421 >addr_trsvcid
		ln -s ../../subsystems/testnqn subsystems/; echo inaccessible >../1/ana_groups/1/ana_state"
	holds '[.namespaces[0].paths[].state] == ["inaccessible", "optimized"]' identify $both
	"${nvme[@]}" read $both - --length 2M | cmp - "$PEER_DIR/image"
}

use_linux_target() {
	echo "Our host on Linux's target"
	in_guest "truncate -s 16M /run/disk.img; cd /sys/kernel/config/nvmet
		mkdir -p subsystems/testnqn/namespaces/1 ports/1; cd subsystems/testnqn
		echo 1 >attr_allow_any_host; echo 1 >namespaces/1/buffered_io
		echo -n /run/disk.img >namespaces/1/device_path; echo 1 >namespaces/1/enable
		cd ../../ports/1; echo rdma >addr_trtype; echo ipv4 >addr_adrfam
		echo 10.77.0.2 >addr_traddr; echo 4420 >addr_trsvcid
		ln -s ../../subsystems/testnqn subsystems/"
	holds 'any(.subsystems[]; .nqn == "testnqn")' discover 10.77.0.2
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
[[ $kind != roce ]] || use_two_paths
use_linux_target
[[ $kind != roce ]] || use_linux_paths
