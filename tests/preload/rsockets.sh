#!/usr/bin/env bash
# rsockets.sh WAY: unmodified socket programs under --rsockets, over one transport.
# shellcheck source=../lib/ways.sh
source "$(dirname "$0")/../lib/ways.sh"
need socat /usr/bin/python3

choose_way "$1" "$VB_BUILD/libverbena-rsockets.so" "$(dirname "$0")/rsockets.py"
export VERBENA_RSOCKETS=1
start_hub hub "${server[@]}"
export VB_HUB_PID=$pid

copies_a_file() {
	head -c 5000001 /dev/urandom >sent
	serve cm socat -u "TCP-LISTEN:$port" CREATE:received
	connect socat -u OPEN:sent "TCP:$address:$port"
	cmp sent received
	[[ $way == *hosts ]] || wait_until has_carried
}

has_carried() {
	local name sum=0
	for name in sent_bytes shm_mapped_bytes shm_cross_copy_bytes shm_ring_bytes; do
		sum=$((sum + $(counter "$name" "${client[@]}")))
	done
	((sum >= 5000001))
}

socket_calls() {
	spawn python "${server[@]}" env "VB_ADDRESS=$address" "$verbena" run -- /usr/bin/python3 "$tmp/bin/rsockets.py" -v
	finish "$pid" || fail "a socket call misbehaved"
}

check copies_a_file
check socket_calls
