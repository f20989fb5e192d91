#!/usr/bin/env bash
# Real block devices, a file system that is really full, a power cut, and a host on another host.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need_root
need losetup mkfs.ext4 mount

cd "$tmp"
mkdir mnt after
head -c 3M /dev/urandom >image

# attach FILE [OPTION...]: sets $device.
attach() {
	device=$(losetup --find --show "$@") || skip "cannot make a loop device"
	at_exit "losetup --detach $device"
}

mount_at() {
	mount "$@"
	at_exit "umount -q $tmp/${*: -1}"
}

echo "A block device with blocks of 4 KiB"
truncate -s 32M device.img
attach device.img --sector-size 4096
serve "$device"
direct=$(awk '/^flags/ { print $2 }' "$(find "/proc/$target/fd" -lname "$device" -printf '%hinfo/%f')")
((direct & $(printf '#include <fcntl.h>\nO_DIRECT' | cc -D_GNU_SOURCE -E -P - | tail -n 1))) ||
	fail "the device is not open with O_DIRECT"
holds '.namespaces[0] | .block_size == 4096 and .blocks == 8192' identify 127.0.0.1
for size in 4k 1m; do
	holds .verified perf 127.0.0.1 --rw randwrite --bs "$size" --time 200ms --verify
done
"${nvme[@]}" write 127.0.0.1 image
cmp -n 3145728 image device.img
"$verbena" run -- "$VB_BUILD/tests/nvme/nvme_example" 127.0.0.1 through
[[ $(head -c 7 device.img) == through ]] || fail "a write with FUA is not on the device"
refused 1 'another target serves it' serve "$device" --listen 127.0.0.1:4421
refused 1 'multiple of the block size' perf 127.0.0.1 --bs 512
stop_target

echo "What was flushed survives a power cut"
truncate -s 32M volume.img
mkfs.ext4 -q volume.img
attach volume.img
mount_at -o commit=300 "$device" mnt
refused 1 'is mounted' serve "$device"
truncate -s 8M mnt/disk.img
serve mnt/disk.img
"${nvme[@]}" write 127.0.0.1 image
# The copy has only what reached the device, and none of the file system's caches.
cp volume.img cut.img
stop "$target"
attach cut.img
mount_at "$device" after
cmp -n 3145728 image after/disk.img

echo "A full file system"
truncate -s 1G mnt/disk.img
serve mnt/disk.img
refused 1 'disk is full \(NVMe status 0x81\)' write 127.0.0.1 /dev/zero
holds .verified perf 127.0.0.1 --time 100ms --verify
stop "$target"

echo "Between hosts, the commands find the interface by themselves"
make_hosts 2
for address in 10.88.0.1 '[fd88::1]:4421'; do
	nvme=(on-host 1 env -u VERBENA_NETDEV "$verbena" nvme)
	serve device.img --listen "$address" --allow-any-host
	holds '.namespaces | length == 1' identify "$address"
	nvme=(on-host 2 env -u VERBENA_NETDEV "$verbena" nvme)
	holds .verified perf "$address" --rw randwrite --bs 64k --time 200ms --verify
	stop_target
done
