#!/usr/bin/env bash
# Two hosts with two links each to a switch: which device librdmacm picks, and which link carries the bytes.
# shellcheck source=../../cli/checks.sh
source "$(dirname "$0")/../../cli/checks.sh"
need ucx_perftest ib_write_bw rping jq
make_hosts 3
export PATH=$VB_BUILD:$PATH

# plug HOST INTERFACE
plug() {
	ip -n "$VB_NETNS-switch" link add "port$1$2" up mtu 9000 master br0 type veth \
		peer "$2" mtu 9000 netns "$VB_NETNS-$1"
}

for host in 1 2; do
	plug $host eth1
	# With two interfaces in one subnet, each must answer ARP only for itself.
	on-host $host sysctl -qw net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.{all,eth0,eth1}.rp_filter=0
	ip -n "$VB_NETNS-$host" -batch - <<-END
		address add 10.89.0.$host/24 dev eth1
		address add 10.88.0.1$host/24 dev eth1
		address add fd88::1$host/64 dev eth1 nodad
		link set eth1 up
	END
done
both=("$verbena" run --netdev eth0 --netdev eth1)
is_active() {
	prints '4: ACTIVE' on-host "$1" "${both[@]}" cat /sys/class/infiniband/verbena1/ports/1/state
}
wait_until is_active 1
wait_until is_active 2

sent() {
	local file=/sys/class/net/$1/statistics/tx_bytes
	echo $(($(on-host 1 cat "$file") + $(on-host 2 cat "$file")))
}

# carries MIB0 MIB1 COMMAND...: the hosts send at least that much by each; next to nothing for 0.
carries() {
	local before=("$(sent eth0)" "$(sent eth1)") wanted=("$1" "$2") link mib
	"${@:3}"
	for link in 0 1; do
		mib=$((($(sent "eth$link") - before[link]) >> 20))
		((wanted[link] ? mib >= wanted[link] : mib == 0)) ||
			fail "eth$link carried $mib MiB, not ${wanted[link]}, for: ${*:3}"
	done
}

# pair SERVER_WORDS CLIENT_WORDS: arrays, by name.
pair() {
	local -n serving=$1 connecting=$2
	spawn server on-host 1 "${serving[@]}"
	case ${serving[*]} in
	*rping*) wait_for_cm_listener "$pid" ;;
	*) wait_for_port "$pid" 7000 ;;
	esac
	timeout 100 on-host 2 "${connecting[@]}" >"$tmp/client.log" 2>&1 || fail "failed: ${connecting[*]}"
	finish "$pid" || fail "failed: ${serving[*]}"
}

# shellcheck disable=SC2034 # for pair
ucx() {
	local server=(env 'UCX_TLS=rc_verbs,ud_verbs' "UCX_MAX_RNDV_RAILS=$1" UCX_RNDV_SCHEME=get_zcopy
		"${both[@]}" ucx_perftest -p 7000)
	local client=("${server[@]}" 10.88.0.1 -t tag_bw -s $((32 << 20)) -n 1 -w 0)
	pair server client
}

# ping KIND ADDRESS [CLIENT_OPTION...]: to a wildcard listener. Each end sends 2 MiB.
# shellcheck disable=SC2034 # for pair
ping() {
	local server=("${both[@]}" --device "$1" rping -s -a :: -V -C 40 -S 60000)
	local client=("${both[@]}" --device "$1" rping -c -V -C 40 -S 60000 -a "${@:2}")
	pair server client
}

# shellcheck disable=SC2034 # for pair
second_interface_alone() {
	local server=("$verbena" run --netdev eth1 --address 10.88.0.11 ib_write_bw -n 40 -p 7000)
	local client=("$verbena" run --netdev eth1 --address 10.88.0.12 ib_write_bw -n 40 -p 7000 10.88.0.1)
	pair server client
}

carries 14 14 ucx 2
for kind in roce iwarp; do
	carries 4 0 ping $kind 10.88.0.1
	carries 0 4 ping $kind 10.89.0.1
	# The routing table prefers eth0 for this.
	carries 0 4 ping $kind fd88::11 -I fd88::12
done
carries 0 4 ping roce 10.88.0.11 -I 10.88.0.12
carries 0 2 second_interface_alone

# Within one IPv4 subnet TCP is the kernel's to route, and takes the second link only by a rule.
carries 4 0 ping iwarp 10.88.0.11 -I 10.88.0.12
for host in 1 2; do
	ip -n "$VB_NETNS-$host" -batch - <<-END
		route add 10.88.0.0/24 dev eth1 table 1
		rule add from 10.88.0.1$host table 1
	END
done
carries 0 4 ping iwarp 10.88.0.11 -I 10.88.0.12

# Packets between two devices of one host stay inside it.
export VERBENA_WIRE=1
spawn server on-host 2 "${both[@]}" rping -s -V -C 40 -S 60000
wait_for_cm_listener "$pid"
carries 0 0 on-host 2 timeout 60 "${both[@]}" rping -c -V -C 40 -S 60000 -a 10.89.0.2 -I 10.88.0.2
finish "$pid"
unset VERBENA_WIRE

ip -n "$VB_NETNS-1" link delete eth1
for kind in roce iwarp; do
	on-host 1 "$verbena" run --device $kind -- "$VB_BUILD/tests/test_device_changes"
	plug 1 eth0
	ip -n "$VB_NETNS-1" address add 10.88.0.1/24 dev eth0
	ip -n "$VB_NETNS-1" link set eth0 up
	wait_until link_is_up 1
done
