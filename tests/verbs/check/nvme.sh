#!/usr/bin/env bash
# verbena nvme's target and host commands, moving data that is verified. For clean.sh.
# shellcheck source-path=SCRIPTDIR/../../nvme
# shellcheck source=../../nvme/lib.sh
source "$(dirname "$0")/../../nvme/lib.sh"
cd "$tmp"
truncate -s 16M disk.img
head -c 3M /dev/urandom >image

for device in roce iwarp; do
	export VERBENA_DEVICE=$device VERBENA_ADDRESS=$loopback VERBENA_DIR=$tmp/$device
	serve disk.img --listen "$loopback" --allow-any-host
	"${nvme[@]}" discover "$loopback"
	"${nvme[@]}" write "$loopback" image
	"${nvme[@]}" read "$loopback" "$device.img"
	cmp -n 3M image "$device.img"
	for size in 4k 128k; do
		"${nvme[@]}" perf "$loopback" --rw randwrite --bs "$size" --time 500ms --verify
	done
	stop_target
done
