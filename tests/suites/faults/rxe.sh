#!/usr/bin/env bash
# Linux's rxe beyond a network that is less kind: probes apply no atomic twice and end no
# connection, a router is crossed, and a slow link with small buffers carries long READs.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
# shellcheck source=lib.sh
source "$root/tests/suites/faults/lib.sh"
# shellcheck source=linux.sh
source "$root/tests/suites/faults/linux.sh"

if [[ ! ${PEER_DIR:-} ]]; then
	need_linux_peer
	need tc ib_read_bw ibv_rc_pingpong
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
watcher=$pid

for operation in atomic read send write; do
	port=$(free_port)
	spawn server guest "$op_stream serve 10.77.0.2 $port"
	patience=90 wait_for_log server listening
	duplicates=$(guest_counter duplicate_request)
	count=$(case $operation in atomic) echo 600 ;; read) echo 60 ;; *) echo 100 ;; esac)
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

stop "$watcher"
wait_until hubs_have_left

echo "== a late packet brings no READ after its key has gone"
settings='inbound: off' fault_file late 'reorder: 20%, by: 50ms'
port=$(free_port)
spawn server guest "$VB_BUILD/tests/suites/faults/rekey lend 10.77.0.2 $port"
patience=90 wait_for_log server listening
timeout 90 "$verbena" run --netdev wire0 --faults "$faults" --ack-timeout 2.1s -- \
	"$VB_BUILD/tests/suites/faults/rekey" borrow 10.77.0.2 "$port" 80 || fail "the connection has ended"
stop "$pid"
wait_until hubs_have_left
options=(--netdev wire0)
watch_events events "${options[@]}"

echo "== long READs over a slow link, with the usual small buffers"
slow_the_link
echo "$(read_speed buffers) MiB/s"
tc qdisc delete dev wire0 root
(($(counter send_err "${options[@]}") == 0)) || fail "a socket has overflowed"
sent=$(counter sent_pkts "${options[@]}")
((sent >= 5 * 1024 && sent * 8 / 10 <= 5 * 1024)) || fail "5,120 responses took $sent packets"

echo "== across a router"
add_namespace 1
sysctl -q net.ipv4.ip_forward=1
ip -batch - <<-END
	link add port1 mtu 9000 type veth peer eth0 netns $VB_NETNS-1
	address add 10.88.0.254/24 dev port1
	link set port1 up
END
ip -n "$VB_NETNS-1" -batch - <<-END
	address add 10.88.0.1/24 dev eth0
	link set eth0 mtu 9000 up
	route add default via 10.88.0.254
END
guest ip route add 10.88.0.0/24 via 10.77.0.1
server=(on-host 1 "$verbena" run --) address=10.88.0.1
# GID 1 is IPv4 on both devices.
for program in ibv_{rc,ud}_pingpong; do linux_is_client "$program" -e -n 10 -g 1; done
