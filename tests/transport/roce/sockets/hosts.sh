#!/usr/bin/env bash
# The wire between network namespaces: what listens, MTUs, port events, ECN, loss and many senders.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
need nft rping jq

choose_way hosts "${programs[@]}"

# gid_of HOST ADDRESS
gid_of() {
	on-host "$1" as-user "$verbena" run -- ibv_devinfo -v |
		sed -n "s/.*GID\[ *\([0-9]*\)\]:\s*$2,.*/\1/p" | head -n 1
}

set_mtu() {
	on-host 1 ip link set eth0 mtu "$1"
	on-host 2 ip link set eth0 mtu "$1"
	for host in 1 2; do
		wait_until eval "on-host $host as-user $verbena run -- ibv_devinfo | grep -q 'active_mtu:\s*$2 '"
	done
}

# with_rule RULE COMMAND...: runs it while host 1 applies an nftables rule to RoCE that arrives.
with_rule() {
	on-host 1 nft -f - <<<"table inet test { chain in { type filter hook input priority 0; udp dport 4791 $1; }; }"
	"${@:2}"
	on-host 1 nft delete table inet test
}

without_netdev_nothing_listens_beyond_loopback() {
	local server=("${server[@]}" -u VERBENA_NETDEV VERBENA_WIRE=1) listener
	serve cm rping -s -p "$port"
	listener=$server_pid
	serve tcp ibv_ud_pingpong -g 0 -p "$port"
	spawn client "${server[@]}" "$verbena" run -- ibv_ud_pingpong -g 0 -e -n 1000000000 -p "$port" 127.0.0.1
	wait_until eval "on-host 1 ss -Hulpn | grep -v ':4791 ' | grep -q pingpong"
	on-host 1 ss -Htuln >"$tmp/sockets.log"
	printed sockets '127.0.0.1:4791'
	! awk '{ print $5 }' "$tmp/sockets.log" | grep -vE '^(127\.0\.0\.1|\[::1\]):' || fail "exposed"
	stop "$pid"
	stop "$server_pid"
	stop "$listener"
}

a_remote_address_needs_netdev() {
	# The server connects first, so it is the one to lack the option.
	local server=("${server[@]}" -u VERBENA_NETDEV)
	serve tcp ibv_rc_pingpong -g 0 -p "$port"
	refused . ibv_rc_pingpong -g 0 -p "$port" "$address"
	printed server '10.88.0.2 is not on this host.*--netdev'
}

the_path_mtu_follows_the_interface() {
	local link path
	for link in 400:256 700:512 1500:1024 2200:2048 9000:4096; do
		path=${link#*:}
		set_mtu "${link%:*}" "$path"
		port=$(free_port)
		pair ibv_rc_pingpong -g 0 -e -c -m "$path" -s 30000 -n 5
	done
}

a_path_mtu_above_the_links_is_refused() {
	set_mtu 1500 1024
	serve tcp ibv_rc_pingpong -g 0 -m 4096 -p "$port"
	refused . ibv_rc_pingpong -g 0 -m 4096 -p "$port" "$address"
	printed server 'path MTU of 4096 does not fit eth0, whose MTU is 1500: choose 1024'
	set_mtu 9000 4096
}

a_narrow_route_is_reported() {
	on-host 2 ip route add 10.88.0.1/32 dev eth0 mtu lock 1500
	serve tcp ibv_rc_pingpong -g 0 -e -m 4096 -s 16384 -p "$port"
	refused 'path to 10.88.0.1 cannot carry' ibv_rc_pingpong -g 0 -e -m 4096 -s 16384 -p "$port" "$address"
	on-host 2 ip route del 10.88.0.1/32
}

ipv6_carries() {
	pair "$1" -g "$(gid_of 1 fd88::1)" -e -c -n 20
}

# An address works only once the kernel has found it to be unique.
has_link_local() {
	[[ $(on-host "$1" ip -6 address show eth0 scope link -tentative) ]]
}

link_local_addresses_carry() {
	for host in 1 2; do wait_until has_link_local "$host"; done
	pair ibv_rc_pingpong -g "$(gid_of 1 'fe80:.*')" -e -n 5
}

port_events_follow_the_link() {
	on-host 2 ip link set eth0 down
	wait_for_log hub1 IBV_EVENT_PORT_ERR
	on-host 2 ip link set eth0 up
	wait_for_log hub1 IBV_EVENT_PORT_ACTIVE
	wait_for_log hub2 IBV_EVENT_PORT_ACTIVE
	pair ibv_rc_pingpong -g 0 -e -n 5
}

marks_are_answered_with_cnps() {
	with_rule 'ip ecn ect0 ip ecn set ce' pair ib_write_bw -F -n 50
	(($(counter np_ecn_marked_roce_packets "${server[@]}") >= 800)) || fail "too few marks seen"
	(($(counter np_cnp_sent "${server[@]}") > 0)) || fail "no CNP was sent"
	(($(counter rp_cnp_handled "${client[@]}") > 0)) || fail "no CNP came"
}

# ACKs are spared: nothing can repair the last one, whose sender has exited.
real_loss_is_repaired() {
	with_rule 'udp length > 100 numgen random mod 20 0 drop' pair ibv_rc_pingpong -g 0 -e -c -s 100000 -n 100
	! grep -q 'invalid data' "$tmp/server.log" || fail "wrong data"
	(($(counter retransmitted_pkts "${client[@]}") > 0)) || fail "nothing was lost"
}

eight_senders_share_a_small_buffer() {
	local server=("${server[@]}" "${lesser[@]}" VB_LESSER=buffers) senders=() total least i
	serve cm "$tmp/bin/incast" receive "$address" "$port" 8
	for i in {1..8}; do
		spawn "sender$i" "${client[@]}" "$verbena" run -- "$tmp/bin/incast" send "$address" "$port" 1500
		senders+=("$pid")
	done
	for i in "${senders[@]}" "$server_pid"; do finish "$i" || fail "a program failed"; done
	read -r total least _ < <(tail -n 1 "$tmp/server.log")
	jq -en "$least * 8 * 10 >= $total" >/dev/null || fail "one sender got less than a tenth of its share"
}

check without_netdev_nothing_listens_beyond_loopback
check a_remote_address_needs_netdev
port=1 keep_hub "${server[@]}"
port=2 keep_hub "${client[@]}"
for program in ibv_{rc,uc,ud}_pingpong; do check ipv6_carries "$program"; done
check the_path_mtu_follows_the_interface
check a_path_mtu_above_the_links_is_refused
check a_narrow_route_is_reported
check marks_are_answered_with_cnps
check real_loss_is_repaired
check eight_senders_share_a_small_buffer
check link_local_addresses_carry
check port_events_follow_the_link
