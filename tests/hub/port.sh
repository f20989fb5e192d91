#!/usr/bin/env bash
# The port follows its interface, and a hub belongs to one network namespace.
# shellcheck source=../cli/checks.sh
source "$(dirname "$0")/../cli/checks.sh"
need ibv_devinfo ibv_asyncwatch stdbuf
make_hosts 2 9000

port=/sys/class/infiniband/verbena0/ports/1
run=(on-host 1 "$verbena" run --)
none=0000:0000:0000:0000:0000:0000:0000:0000

has_mtu() {
	[[ $("${run[@]}" ibv_devinfo) =~ active_mtu:[[:space:]]+$1\  ]]
}

# gid_index SUFFIX
gid_index() {
	basename "$("${run[@]}" grep -rl "$1\$" $port/gids)"
}

has_gid() {
	"${run[@]}" grep -rq "$1\$" $port/gids
}

spawn events "${run[@]}" stdbuf -oL ibv_asyncwatch
wait_for_log events 'async event FD'

expect_output 0000:0000:0000:0000:0000:ffff:0a58:0001 "${run[@]}" cat $port/gids/0
expect_output eth0 "${run[@]}" ls /sys/class/infiniband/verbena0/device/net
has_gid fd88:0000:0000:0000:0000:0000:0000:0001 || fail "the IPv6 address is no GID"

has_mtu 4096 || fail "the MTU is not 4096 on a link of 9000"
for pair in 1500:1024 4191:2048 4192:4096; do
	on-host 1 ip link set eth0 mtu "${pair%:*}"
	wait_until has_mtu "${pair#*:}"
done

# An address keeps its index while others come and go.
on-host 1 ip address add 10.89.0.1/24 dev eth0
wait_until has_gid 0a59:0001
on-host 1 ip address add 10.90.0.1/24 dev eth0
wait_until has_gid 0a5a:0001
first=$(gid_index 0a59:0001) second=$(gid_index 0a5a:0001)
on-host 1 ip address delete 10.89.0.1/24 dev eth0
wait_until prints $none "${run[@]}" cat "$port/gids/$first"
expect_output "$second" gid_index 0a5a:0001
"${run[@]}" test ! -e "$port/gid_attrs/types/$first"

# Losing the carrier is enough.
on-host 2 ip link set eth0 down
wait_for_log events IBV_EVENT_PORT_ERR
expect_output '1: DOWN' "${run[@]}" cat $port/state
expect_output 1 "${run[@]}" cat $port/hw_counters/link_downed
on-host 2 ip link set eth0 up
wait_for_log events IBV_EVENT_PORT_ACTIVE
expect_output '4: ACTIVE' "${run[@]}" cat $port/state

expect_refusal 2 '10.88.0.2 is not an address of eth0' on-host 1 "$verbena" run --address 10.88.0.2 true
on-host 1 ip link add bare type veth peer bare-peer
expect_refusal 2 'bare has no IP address' on-host 1 "$verbena" run --netdev bare true
on-host 1 ip address add fd89::1/64 dev bare nodad
expect_output fd89:0000:0000:0000:0000:0000:0000:0001 \
	on-host 1 "$verbena" run --netdev bare cat $port/gids/0

# A program without --netdev does not inherit it from one that has just gone.
expect_output eth0 on-host 2 "$verbena" run cat $port/gid_attrs/ndevs/0
expect_output lo on-host 2 "$verbena" run --netdev '' --address 10.88.0.2 cat $port/gid_attrs/ndevs/0

# One directory, two namespaces: two hosts.
shared=(--dir "$tmp/shared" --netdev '')
spawn first on-host 1 "$verbena" run "${shared[@]}" stdbuf -oL ibv_asyncwatch
wait_for_log first 'async event FD'
expect_match ibv_asyncwatch on-host 1 "$verbena" stat "${shared[@]}"
expect_match '^No device' on-host 2 "$verbena" stat "${shared[@]}"
