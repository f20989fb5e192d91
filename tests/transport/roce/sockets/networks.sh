#!/usr/bin/env bash
# The wire on a network that is less kind: a router, slow links, small buffers and other traffic.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
need nft tc iperf3 jq ib_send_bw

drop_root "${programs[@]}"
make_routed_hosts
address=10.88.1.1
server=(on-host 1 as-user env)
client=(on-host 2 as-user env)

# through HOST INTERFACE RATE QUEUE COMMAND...: runs it while what leaves there meets a bottleneck.
through() {
	on-host "$1" tc qdisc add dev "$2" root tbf rate "$3" burst 64k latency "$4"
	"${@:5}"
	on-host "$1" tc qdisc delete dev "$2" root
}

gid_of() {
	on-host "$1" as-user "$verbena" run -- ibv_devinfo -v |
		sed -n "s/.*GID\[ *\([0-9]*\)\]:\s*fd88:.*/\1/p" | head -n 1
}

# The pingpongs ask for a hop limit of 1.
a_router_is_crossed() {
	pair "$1" -g 0 -e -n 5
	port=$(free_port)
	pair "$1" -g "$(gid_of 1)" -e -n 5
}

the_hop_limit_is_the_routes() {
	on-host 2 ip route add "$address" via 10.88.2.254 hoplimit 9
	on-host 1 nft -f - <<<'table ip test { chain in { type filter hook input priority 0;
		udp dport 4791 ip ttl != 8 drop; }; }'
	pair ibv_rc_pingpong -g 0 -e -n 5
	port=$(free_port)
	pair ibv_ud_pingpong -g 0 -e -n 5
	on-host 1 nft delete table ip test
	on-host 2 ip route delete "$address"
}

# The server ends only once it has them all.
datagrams_wait_for_the_link() {
	local client=("${client[@]}" "${lesser[@]}" "VB_LESSER=$1")
	through 2 eth0 200mbit 20ms pair ib_send_bw -F -c UD -s 4096 -n 4000 -r 4096
}

start_senders() {
	serve cm "$tmp/bin/incast" receive "$address" "$port" "$1"
	senders=()
	for ((i = 1; i <= $1; i++)); do
		spawn "sender$i" "${client[@]}" "$verbena" run -- "$tmp/bin/incast" send "$address" "$port" "$2"
		senders+=("$pid")
	done
}

# Sets $total and $least, in MiB/s.
finish_senders() {
	for i in "${senders[@]}" "$server_pid"; do finish "$i" || fail "a program failed"; done
	read -r total least _ < <(tail -n 1 "$tmp/server.log")
}

eight_senders_share() {
	start_senders 8 3000
	finish_senders
	printf '%s of %s MiB/s, ' "$least" "$total"
	jq -en "$least * 8 * 2 >= $total" >/dev/null || fail "one got less than half of an equal share"
}

has_traffic() {
	(($(on-host 1 cat /sys/class/net/eth0/statistics/rx_bytes) > $1 + 2000000))
}

# Ours is there first, and outlasts TCP.
tcp_keeps_a_third() {
	local before tcp tcp_port
	tcp_port=$(free_port)
	spawn tcp on-host 1 iperf3 -s -1 -p "$tcp_port"
	wait_for_port "$pid" "$tcp_port"
	before=$(on-host 1 cat /sys/class/net/eth0/statistics/rx_bytes)
	start_senders 1 4000
	wait_until has_traffic "$before"
	tcp=$(on-host 2 iperf3 -c "$address" -p "$tcp_port" -C reno -t 3 -J |
		jq '.end.sum_received.bits_per_second / 1e6 | floor')
	finish_senders
	printf 'TCP %s Mb/s, ours %s MiB/s, ' "$tcp" "$total"
	((3 * tcp >= 200)) || fail "TCP got $tcp of 200 Mb/s"
	jq -en "$total >= 2" >/dev/null || fail "TCP left us $total MiB/s"
}

for program in ibv_{rc,uc,ud}_pingpong; do check a_router_is_crossed "$program"; done
check the_hop_limit_is_the_routes
check datagrams_wait_for_the_link nothing
check datagrams_wait_for_the_link buffers
# A queue in the sender's own host holds it back, and one in a router only drops.
for place in '2 eth0' 'router port1'; do
	read -ra place <<<"$place"
	check through "${place[@]}" 200mbit "${QUEUE:-20ms}" eight_senders_share
	check through "${place[@]}" 200mbit "${QUEUE:-20ms}" tcp_keeps_a_third
done
