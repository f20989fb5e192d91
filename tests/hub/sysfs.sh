#!/usr/bin/env bash
# sysfs.sh PATH_HOOKS: the device's files, as ordinary tools and libc's functions see them.
# shellcheck source=../cli/checks.sh
source "$(dirname "$0")/../cli/checks.sh"
need ibv_devinfo ibstat strace

device=/sys/class/infiniband/verbena0
port=$device/ports/1

"$verbena" run -- "$1"

# shows KIND FILE TEXT
shows() {
	expect_output "$3" "$verbena" run --device "$1" -- cat "$2"
}
shows roce $device/node_type '1: CA'
shows roce $port/link_layer Ethernet
shows roce $port/gids/3 0000:0000:0000:0000:0000:ffff:7f00:0001
shows roce $port/gids/31 0000:0000:0000:0000:0000:0000:0000:0000
shows roce $port/gid_attrs/types/1 'RoCE v2'
shows roce $port/gid_attrs/ndevs/1 lo
shows roce /sys/class/misc/rdma_cm/abi_version 4
shows roce /sys/class/infiniband_verbs/uverbs0/ibdev verbena0
shows ib $port/link_layer InfiniBand
shows ib $port/lid 0x1
shows ib $port/pkeys/1 0x8001
shows iwarp $device/node_type '4: RNIC'
shows iwarp $port/gid_attrs/types/0 'IB/RoCE v1'

expect_output lo "$verbena" run -- ls $device/device/net/
expect_match '^c.* uverbs0$' "$verbena" run -- ls -l /dev/infiniband
expect_output $port/phys_state "$verbena" run -- find /sys/class/infiniband -name phys_state
expect_output '4: ACTIVE' "$verbena" run -- sh -c 'cat /sys/class/infiniband/*/ports/*/state'
expect_output '4: ACTIVE' "$verbena" run -- bash -c "cd $port && cat state"
expect_match 'State: Active' "$verbena" run --device ib -- ibstat

# The files and the verbs tell one story.
for kind in roce ib iwarp; do
	run=("$verbena" run --device "$kind" --)
	expect_match "node_guid:\s+$("${run[@]}" cat $device/node_guid)" "${run[@]}" ibv_devinfo
	expect_match "fw_ver:\s+$("${run[@]}" cat $device/fw_ver)" "${run[@]}" ibv_devinfo
	expect_match "link_layer:\s+$("${run[@]}" cat $port/link_layer)" "${run[@]}" ibv_devinfo
done
wait_until is_empty "$VERBENA_DIR"

# A program that does not look for a device opens no socket and starts nothing.
"$verbena" run -- strace -f -o "$tmp/calls" cat /etc/passwd >/dev/null
! grep -E "^[0-9 ]*(socket|clone3?|memfd_create)\(|$VERBENA_DIR" "$tmp/calls" || fail "cat paid for RDMA"

# Counters are live, and a hub in the foreground keeps them from one program to the next.
spawn hub "$verbena" hub
hub=$pid
wait_until compgen -G "$VERBENA_DIR/*.socket" >/dev/null
shows roce $port/hw_counters/rdma_recvs 0
rping_pair "$verbena" run --
shows roce $port/hw_counters/rdma_recvs 20
expect_refusal 1 'already runs' "$verbena" hub
kill -TERM "$hub"
finish "$hub"
is_empty "$VERBENA_DIR" || fail "the hub left files behind"
