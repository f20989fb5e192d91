#!/usr/bin/env bash
# `verbena nvme` as an ordinary user types it, with no `verbena run` in front.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need uuidgen

drop_root
nvme=(as-user "$verbena" nvme)
# On a machine with an RDMA device of its own, the commands would take that.
! compgen -G '/sys/class/infiniband/*' >/dev/null || nvme=(as-user "$verbena" run -- "$verbena" nvme)
nqn=nqn.2026-01.com.example:disks
as-user truncate -s 16M a.img b.img other.img
as-user truncate -s 100 tiny.img
as-user ln -s a.img link.img
head -c 5000001 /dev/urandom >image
chmod a+r image

echo "Bad command lines"
refused 2 'command is missing'
refused 2 "unknown command 'mount'" mount
refused 2 'to serve is missing' serve
refused 2 "unknown option '--port'" serve a.img --port 1
refused 2 'needs --allow-host NQN or --allow-any-host' serve a.img --listen 0.0.0.0:4420
refused 2 'needs --allow-host' serve a.img --listen '[::1]'
refused 2 contradict serve a.img --allow-any-host --allow-host "$nqn"
refused 2 'is no NQN' serve a.img --nqn $'a\tb'
refused 2 '127.0.0.1:4420 is given twice' serve a.img --listen 127.0.0.1 --listen localhost:4420
refused 2 'at most 8 addresses' serve a.img --listen=127.0.0.1:{1..9}
refused 2 '--block-size must be' serve a.img --block-size 1000
refused 2 '--io-timeout must be' perf 127.0.0.1 --io-timeout 0
refused 2 'the state must be' ana 127.0.0.1 sleepy
refused 2 '--unix PATH must' nbd 127.0.0.1
refused 2 'port from 1 to 65535' serve a.img --listen 127.0.0.1:70000
refused 2 "'4421' is a port without an address" serve a.img --listen 4421 --allow-any-host
refused 2 "'--netdev' here: it belongs to 'verbena run'" serve a.img --netdev lo
refused 2 'address is missing' identify
refused 2 'file is missing' read 127.0.0.1
refused 2 "unexpected argument 'x'" discover 127.0.0.1 x
refused 2 '--rw must be' perf 127.0.0.1 --rw sideways
refused 2 '--bs must be a multiple of 512' perf 127.0.0.1 --bs 1000
refused 2 '--depth must be' perf 127.0.0.1 --depth 0
refused 2 '--time must be' perf 127.0.0.1 --time soon
for name in serve ana discover identify read write nbd perf; do
	[[ $("${nvme[@]}" "$name" --help) == "Usage: verbena nvme $name"* ]] || fail "no help for $name"
done

echo "Bad disks"
refused 1 'missing.img: No such file' serve missing.img
refused 1 'neither a regular file nor a block device' serve .
refused 1 'smaller than one block' serve tiny.img
refused 1 'given twice' serve a.img link.img
refused 1 'is a target listening' identify 127.0.0.1

echo "Discovery and identity"
serve a.img b.img
refused 1 'a.img is in use' serve link.img --listen 127.0.0.1:4421
refused 1 'is another target there' serve other.img
refused 1 'has no subsystem' identify 127.0.0.1 --nqn "$nqn"
holds '.subsystems | length == 1 and .[0].address == "127.0.0.1" and .[0].port == "4420"' \
	discover localhost
holds '[.namespaces[] | .bytes] == [16777216, 16777216] and .max_transfer_bytes == 1048576' \
	identify 127.0.0.1:4420

# The recipe of docs/nvme.md, by util-linux's hand. No release may change it.
derive() {
	uuidgen --sha1 --namespace 6f1c0b52-93d4-4e7a-b1a8-5c2e7d940f36 --name "$1"$'\n'"$2"$'\n'"$3"
}
machine=$(cat /etc/machine-id 2>/dev/null) || true
machine=${machine:-$(uname -n)}
here=$(pwd -P)
holds ".nqn == \"nqn.2014-08.org.nvmexpress:uuid:$(derive subsystem "$machine" "$here/a.img")\" and
	.namespaces[1].uuid == \"$(derive namespace "$machine" "$here/b.img")\"" identify 127.0.0.1

echo "Copying"
"${nvme[@]}" write 127.0.0.1 - --namespace 2 < <(tr '\0' x </dev/zero | head -c 6M)
"${nvme[@]}" write 127.0.0.1 image --namespace 2 --offset 4k
cmp <(head -c 4096 b.img) <(tr '\0' x </dev/zero | head -c 4096)
cmp -i 4096:0 -n 5000001 b.img image
[[ $(tail -c +5004098 b.img | head -c 3) == xxx ]] || fail "the rest of the last block changed"
"${nvme[@]}" read --namespace 2 127.0.0.1 copy.img
cmp b.img copy.img
"${nvme[@]}" read 127.0.0.1 copy.img --namespace 2 --offset 4k --length 5000001
cmp image copy.img
"${nvme[@]}" read 127.0.0.1 - --namespace 2 | cmp - b.img
refused 1 'do not fit' write 127.0.0.1 image --offset 12M
refused 1 'multiple of the block size' write 127.0.0.1 image --offset 100
refused 1 'past the end' read 127.0.0.1 copy.img --offset 1G
refused 1 'no namespace 3' read 127.0.0.1 copy.img --namespace 3
refused 1 'will not overwrite' read 127.0.0.1 b.img
refused 1 'No space left' read 127.0.0.1 /dev/full
cmp image copy.img
cmp -n 16777216 a.img /dev/zero
refused 1 'does not fit' write 127.0.0.1 /dev/zero

echo "Measuring, with several hosts at once"
sane='.iops > 0 and .verified and (.latency_us | .min <= .p50 and .p50 <= .p99 and .p99 <= .max)
	and (.bandwidth_bytes_per_second / .iops - .bs | fabs) < 1'
spawn second holds "$sane" perf 127.0.0.1 --namespace 2 --rw write --bs 1m --depth 8 --time 0.3 --verify
second=$pid
for pattern in randwrite randread read; do
	holds "$sane and .bs == 4096" perf 127.0.0.1 --rw "$pattern" --bs 4k --depth 32 --time 100ms --verify
done
finish "$second"
refused 1 'largest transfer' perf 127.0.0.1 --bs 2m
refused 1 'queues hold' perf 127.0.0.1 --depth 256

echo "Verification notices a disk that changes under it"
spawn spoiler bash -c 'while :; do dd if=/dev/urandom of=a.img bs=1M count=16 conv=notrunc; done'
refused 1 'verification failed' perf 127.0.0.1 --rw randwrite --bs 256k --time 50s --verify
stop "$pid"
stop_target

echo "A named, read-only, guarded target"
serve b.img link.img --nqn "$nqn" --read-only --allow-host "$nqn-host"
refused 1 'offers no subsystem to the host' identify 127.0.0.1
refused 1 'does not allow the host' identify 127.0.0.1 --nqn "$nqn"
refused 1 'is read-only' write 127.0.0.1 image --host-nqn "$nqn-host"
holds ".serial == \"$(derive serial "$nqn" '' | tr -d - | head -c 16)\" and
	.namespaces[1].uuid == \"$(derive namespace "$nqn" "$here/a.img")\" and .namespaces[1].read_only" \
	identify 127.0.0.1 --host-nqn "$nqn-host"
stop_target

echo "A target that other hosts cannot reach says so, under 'verbena run' too"
for front in '' "$verbena"; do
	nvme=(as-user ${front:+"$front" run --} "$verbena" nvme)
	[[ $front ]] || ! compgen -G '/sys/class/infiniband/*' >/dev/null || continue
	serve a.img --listen 0.0.0.0 --allow-host "$nqn"
	[[ $(grep -c 'only this host can connect' "$tmp/target.log") == 1 ]] || fail "no warning"
	stop_target
done
