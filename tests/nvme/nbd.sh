#!/usr/bin/env bash
# Debian's own NBD clients on `verbena nvme nbd`, as an ordinary user.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need nbdcopy nbdinfo qemu-img qemu-io fio socat

drop_root "$VB_BUILD/tests/nvme/test_nbd_client"
verbena_command=(as-user "$verbena")
nvme=(as-user "$verbena" run -- "$verbena" nvme)
as-user truncate -s 24M disk.img
as-user truncate -s 24M image
head -c 9M /dev/urandom | dd of=image bs=1M seek=7 conv=notrunc status=none

# io COMMAND...: qemu-io, which sends FUA and flushes only when told to, and as it ends.
io() {
	local line commands=()
	for line; do commands+=(-c "$line"); done
	as-user qemu-io -f raw -t writeback -d unmap "${commands[@]}" "$uri" >qemu-io.log 2>&1 &&
		! grep -q failed qemu-io.log
}

# verify ARG...: fio writes at random, and reads it all back.
verify() {
	as-user fio --name=verify --ioengine=nbd --uri="$uri" --rw=randwrite --iodepth=32 \
		--verify=crc32c --verify_fatal=1 --verify_state_save=0 --minimal "$@"
}

echo "What cannot work"
refused 1 'is a target listening' nbd 127.0.0.1 --unix nbd.socket
refused 1 'exists, and is no socket' nbd 127.0.0.1 --unix image
serve disk.img
refused 1 'no namespace 2' nbd 127.0.0.1 --unix nbd.socket --namespace 2
[[ ! -e nbd.socket ]] || fail "a failed start left its socket"

echo "qemu-img and nbdcopy, there and back"
serve_nbd 127.0.0.1
refused 1 'in use by another server' nbd 127.0.0.1 --unix nbd.socket
as-user nbdinfo --json "$uri" | jq -e '.exports[0] | .["export-size"] == 25165824 and
	.can_flush and .can_fua and .can_trim and .can_zero and .can_multi_conn'
io 'write -P 0x55 0 24M'
as-user qemu-img convert -n -f raw -O raw image "$uri"
cmp image disk.img
as-user qemu-img convert -f raw -O raw "$uri" back
cmp image back
as-user nbdcopy "$uri" - | cmp image -

echo "Trim, zeroes, parts of blocks and errors"
io 'write -P 1 0 4M' 'write -P 2 700 10' 'write -z 1M 1000' 'discard 2M 1M' 'write -z -u 3M 1M' \
	'read -P 1 0 700' 'read -P 2 700 10' 'read -P 1 710 314' 'read -P 0 1M 1000' \
	'read -P 1 1049576 24' 'read -P 0 2M 2M' || fail "qemu-io found other data"
target_has '.namespaces[0] | .deallocations > 0 and .write_zeroes > 0 and .flushes > 0' ||
	fail "a command did not reach the target"
"${verbena_command[@]}" fault disk-error capacity-exceeded --command write
! io 'write 0 4k' || fail "an error was lost"
grep -q 'No space left' qemu-io.log || fail "the error is not ENOSPC"

echo "Requests of any shape, and clients that are none"
as-user bin/test_nbd_client nbd.socket disk.img
as-user nbdinfo --list "$uri" | grep -q '^export=""' || fail "the export is not listed"
echo 'GET / HTTP/1.0' | socat - UNIX-CONNECT:nbd.socket >/dev/null
wait_for_log nbd 'dropping an NBD client: it does not speak'

echo "Many requests are in flight"
"${verbena_command[@]}" fault disk-hang read --count 64
spawn reader as-user nbdcopy --connections=1 --requests=64 --request-size=16384 "$uri" null:
all_hang() {
	"${verbena_command[@]}" fault show --json | jq -e '.fabrics[0].faults[-1].hits == 64' >/dev/null
}
wait_until all_hang
"${verbena_command[@]}" fault disk-reset
finish "$pid"

echo "fio, while the target is killed"
spawn fio verify --bssplit=512/10:4k/50:64k/30:2m/10 --size=24m --rate=,30m --time_based \
	--runtime=1500ms --verify_backlog=64
fio=$pid
wait_until target_has '.controllers[0].writes > 20'
stop "$target"
serve disk.img
finish "$fio" || fail "fio failed"
stop "$nbd"
stop_target

echo "FUA and flushes survive a power cut, on blocks of 4 KiB"
serve disk.img --block-size 4096 --allow-power-cuts
serve_nbd 127.0.0.1
verify --bs=1k --size=1m >fio.log
as-user bin/test_nbd_client nbd.socket disk.img
io 'write -P 1 0 64k'
"${verbena_command[@]}" fault power-cut --command read
io 'write -P 2 0 4k' flush 'write -P 3 4k 4k' 'write -f -P 4 8k 4k' \
	'read -P 2 0 4k' 'read -P 1 4k 4k' 'read -P 4 8k 4k' || fail "the wrong writes survived"
stop_nbd
[[ ! -e nbd.socket ]] || fail "the socket was left behind"

echo "Read-only, and the end of a target that stays away"
serve_nbd 127.0.0.1 --read-only --reconnect 10ms
as-user nbdinfo --is read-only "$uri"
stop_target
! finish "$nbd" || fail "the server ended as if all was well"
grep -q 'gave up reconnecting' nbd.log || fail "it did not say why"
