#!/usr/bin/env bash
# Verified writes go on while each of two paths is cut in turn, and the paths come back.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

need qemu-io

cd "$tmp"
truncate -s 16M disk.img
IFS=. read -r _ a b c <<<"$loopback"
targets=("127.$a.$b.$c" "127.$((a + 64)).$b.$c")
echo 'version: 1' >fabric.yaml

# writes_on ADDRESS: the newest controller of that path has had some writes.
writes_on() {
	target_has "[.controllers[] | select(.path == \"$1:4420\")][-1].writes > 100"
}

fail_over() {
	local host path
	nvme=("$verbena" run --address "${targets[0]}" --address "${targets[1]}" "$@" -- "$verbena" nvme)
	serve disk.img --listen "${targets[0]}" --listen "${targets[1]}" --allow-any-host
	spawn host "${nvme[@]}" perf "${targets[0]}" --rw randwrite --bs 16k --depth 8 --verify --time 1h
	host=$pid
	wait_until target_has '(.controllers | length) == 2 and .namespaces[0].writes > 100'
	for path in 0 1; do
		"$verbena" fault port down --host "${targets[path]}"
		wait_for_log host "going on without the path to ${targets[path]}:"
		wait_until writes_on "${targets[1 - path]}"
		"$verbena" fault port up --host "${targets[path]}"
		wait_for_log host "the path to ${targets[path]}:4420 is up"
	done
	is_running "$host" || fail "the host has failed"
	stop "$host"
	stop_target
}

is_held() {
	"$verbena" fault show --json | jq -e '.fabrics[0].faults[0].hits == 1' >/dev/null
}

# A write waits in the target when its path dies. It is sent again, and then overwritten.
overtake_a_write() {
	local writer holder
	nvme=("$verbena" run --address "${targets[0]}" --address "${targets[1]}" -- "$verbena" nvme)
	serve disk.img --listen "${targets[0]}" --listen "${targets[1]}" --allow-any-host
	serve_nbd "${targets[0]},${targets[1]}"
	holder=$("$verbena" stat --json |
		jq -e ".nvme_targets[0].controllers[] | select(.path == \"${targets[0]}:4420\").id")
	"$verbena" fault disk-delay 1h --command write --count 1
	spawn writer qemu-io -f raw -c 'write -P 1 0 4k' -c 'write -P 2 0 4k' -c 'read -P 2 0 4k' "$uri"
	writer=$pid
	wait_until is_held
	"$verbena" fault port down --host "${targets[0]}"
	finish "$writer" || fail "the writes failed"
	target_has "all(.controllers[]; .id != $holder) and .namespaces[0].writes == 2" ||
		fail "the controller that holds the first write is still there"
	"$verbena" fault clear
	stop_nbd
	stop_target
}

echo "No stale write can land late"
overtake_a_write
echo "Over shared memory"
fail_over
echo "On the wire"
fail_over --faults fabric.yaml
