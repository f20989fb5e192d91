#!/usr/bin/env bash
# What an operator sees of a target and its copies: the log, statistics, progress and fault files.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need script

cd "$tmp"
nvme=("$verbena" run -- "$verbena" nvme)
truncate -s 16M disk.img
head -c 3M /dev/urandom >image

# logs COUNT PATTERN: the target has logged so many such lines.
logs() {
	[[ $(grep -cE -- "$2" target.log) == "$1" ]]
}

echo "Names of any form, and the log"
serve disk.img --nqn testnqn --allow-host 'my "host"' --block-size 4096 \
	--listen 127.0.0.1 --listen 127.0.0.1:4421
grep -qx 'Serving testnqn on 127.0.0.1:4420,127.0.0.1:4421' target.log || fail "wrong announcement"
me=(--host-nqn 'my "host"')
holds '[.subsystems[].port] == ["4420", "4421"]' discover 127.0.0.1:4421 "${me[@]}"
holds '.nqn == "testnqn" and (.namespaces[0] | .block_size == 4096 and .blocks == 4096 and
	[.paths[].state] == ["optimized", "optimized"])' identify 127.0.0.1 "${me[@]}"
uuid=$("${nvme[@]}" identify 127.0.0.1 "${me[@]}" --no-discovered-paths --json | jq .namespaces[0].uuid)
wait_until logs 3 'the host my "host" at .* has left: it shut the controller down'
logs 3 'the host my "host" at .* has connected to 127.0.0.1:442[01]' || fail "arrivals are not logged"
refused 1 'does not allow the host' identify 127.0.0.1 --nqn testnqn --host-nqn other
refused 1 'has no subsystem' identify 127.0.0.1 --nqn wrong "${me[@]}"
logs 2 'refused the host (other, which no --allow-host|.* no subsystem .wrong.)' ||
	fail "refusals are not logged"
refused 1 'no target of .* listens on 127.0.0.1:9' ana 127.0.0.1:9 optimized
refused 1 'has no namespace 2' ana 127.0.0.1 optimized --namespace 2

echo "Statistics"
"${nvme[@]}" ana 127.0.0.1 non-optimized
"${nvme[@]}" write 127.0.0.1 image "${me[@]}"
"$verbena" fault disk-error read-error --blocks 256
refused 1 'at block 256: unrecovered read error' read 127.0.0.1 copy "${me[@]}" --offset 1M --length 4k
logs 1 'Read of 1 blocks at 256 in namespace 1 failed: unrecovered read error .*injected' ||
	fail "the error is not logged"
mkfifo pipe
spawn holder "${nvme[@]}" write 127.0.0.1 pipe "${me[@]}" --offset 4M
holder=$pid
exec 3>pipe
head -c 1M image >&3
wait_until target_has '[.controllers[] | [.path, .written_bytes]] | sort ==
	[["127.0.0.1:4420", 0], ["127.0.0.1:4421", 1048576]]'
target_has '[.paths[].ana_states[0]] == ["non-optimized", "optimized"] and (.namespaces[0] |
	.writes == 8 and .written_bytes == 4194304 and .flushes == 1 and .errors == 1 and
	.latency.count == 10 and .latency.sum_ns > 0)' || fail "wrong statistics"
"$verbena" stat >stat.log
grep -qE '^ +1 +/.*disk.img +0 +0 B +8 +4 MiB +1 +1 +[0-9.]+ [mun]?s' stat.log || fail "no table"
"$verbena" stat --prometheus >metrics.log
for sample in 'controllers\{.*\} 2' 'written_bytes_total\{nqn="testnqn",.*namespace="1"\} 4194304' \
	'errors_total\{.*\} 1' 'latency_seconds_bucket\{.*le="\+Inf"\} 10' \
	'controller_info\{.*host_nqn="my \\"host\\"".*\} 1'; do
	grep -qE "^verbena_nvme_$sample\$" metrics.log || fail "no sample like $sample"
done

echo "A copy that is cut short says how far it came"
kill -TERM "$holder"
status=0
finish "$holder" || status=$?
exec 3>&-
((status == 143)) || fail "an interrupted copy ended with $status"
grep -qE 'interrupted; the first (0|524288|1048576) bytes .* were copied' holder.log || fail "not said"
refused 1 'at block 256: .*; the first (0|524288|1048576) of 3145728' write 127.0.0.1 image "${me[@]}"

echo "Progress, on a terminal only"
"$verbena" fault clear
script -qec "$(printf '%q ' "${nvme[@]}" read 127.0.0.1 copy "${me[@]}")" /dev/null >terminal.log
grep -qE 'Reading \[[#.]+\] +[0-9]+%' terminal.log || fail "no progress bar"
[[ $("${nvme[@]}" read 127.0.0.1 copy "${me[@]}" 2>&1) == 'Copied 16 MiB in '* ]] || fail "a bar in a log"

echo "Only a target that has agreed loses power"
cp disk.img before
! "$verbena" fault power-cut 2>fault.log || fail "a power cut was accepted"
grep -q -- --allow-power-cuts fault.log || fail "the remedy is not named"
stop_target
cmp before disk.img

echo "A fault file"
cat >faults.yaml <<END
version: 1
events:
  - {disk-delay: 1ms, command: write}
  - {power-cut: all, command: flush}
END
nvme=("$verbena" run --address "$loopback" --faults faults.yaml -- "$verbena" nvme)
serve disk.img --nqn testnqn --listen "$loopback" --allow-any-host
grep -q 'a power cut will CHANGE it' target.log || fail "no warning"
holds ".namespaces[0] | .uuid == $uuid and .block_size == 512" identify "$loopback"
! "${nvme[@]}" write "$loopback" image --offset 8M --reconnect 0 2>copy.log || fail "it was flushed"
grep -q 'lost the connection' copy.log || fail "the copy does not say why it failed"
wait_until logs 1 'power cut: CHANGED .*disk.img, where 3145728 bytes'
stop_target
cmp before disk.img
