#!/usr/bin/env bash
# Linux's rxe as the peer of a requester that probes: no atomic is applied twice.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
# shellcheck source=lib.sh
source "$root/tests/suites/faults/lib.sh"

if [[ ! ${PEER_DIR:-} ]]; then
	need_linux_peer
	linux-peer "$0"
	exit
fi

guest_counter() {
	guest "cat /sys/class/infiniband/rxe0/ports/1/hw_counters/$1"
}

# Replies that are lost or late bring probes of requests that rxe has already carried out.
fault_file probing 'loss: 5%' 'reorder: 5%, by: 30ms' 'duplicate: 2%'
options=(--netdev wire0 --faults "$faults")
watch_events events "${options[@]}"

for operation in atomic read send write; do
	port=$(free_port)
	spawn server guest "$op_stream serve 10.77.0.2 $port"
	patience=90 wait_for_log server listening
	duplicates=$(guest_counter duplicate_request)
	count=$([[ $operation == atomic ]] && echo 600 || echo 100)
	"$verbena" run "${options[@]}" --ack-timeout 262ms -- \
		"$op_stream" "$operation" 10.77.0.2 "$port" "$count" </dev/null
	duplicates=$(($(guest_counter duplicate_request) - duplicates))
	echo "$operation: rxe saw $duplicates duplicates"
	((duplicates > 0)) || fail "rxe was not probed"
	# The connection request has set Linux's timer too.
	grep -qx 'timeout 16' "$tmp/server.log" || fail "rxe has another ack timeout"
	stop "$pid"
done
(($(counter recovered_by_probe "${options[@]}") > 30)) || fail "probes did not do the recovering"
