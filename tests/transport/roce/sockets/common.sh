# shellcheck shell=bash
# What the tests of the wire's sockets share.

# shellcheck source=../../../lib/ways.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../lib/ways.sh"
need ibv_rc_pingpong ib_write_bw ss

# shellcheck disable=SC2034 # for the caller
programs=("$VB_BUILD"/tests/transport/roce/{lesser_kernel.so,wire_suite,incast})
# shellcheck disable=SC2034
lesser=(env "LD_PRELOAD=$tmp/bin/lesser_kernel.so")

# pair COMMAND...: runs a program that takes -p PORT as server and as client.
pair() {
	serve tcp "$@" -p "$port"
	connect "$@" -p "$port" "$address"
}

# keep_hub PREFIX...: a device that outlasts its programs, so that its counters can be read.
keep_hub() {
	spawn "hub$port" "$@" "$verbena" run -- stdbuf -oL ibv_asyncwatch
	wait_for_log "hub$port" 'async event FD'
}

# counter NAME PREFIX...
counter() {
	"${@:2}" "$verbena" run -- cat "/sys/class/infiniband/verbena0/ports/1/hw_counters/$1"
}

# refused PATTERN COMMAND...: the client fails, and says this.
refused() {
	spawn client "${client[@]}" "$verbena" run -- "${@:2}"
	! finish "$pid" || fail "the client did not fail"
	printed client "$1"
	stop "$server_pid"
}

# Hosts 1 and 2 for `on-host`, with 10.88.N.1 and fd88:N::1, behind portN of the host "router".
make_routed_hosts() {
	local n router=$VB_NETNS-router
	need_root
	for n in 1 2 router; do add_namespace "$n"; done
	on-host router sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
		net.ipv6.conf.default.accept_dad=0
	for n in 1 2; do
		ip -n "$router" -batch - <<-END
			link add port$n type veth peer eth0 netns $VB_NETNS-$n
			address add 10.88.$n.254/24 dev port$n
			address add fd88:$n::fe/64 dev port$n nodad
			link set port$n mtu 9000 up
		END
		ip -n "$VB_NETNS-$n" -batch - <<-END
			address add 10.88.$n.1/24 dev eth0
			address add fd88:$n::1/64 dev eth0 nodad
			link set eth0 mtu 9000 up
			route add default via 10.88.$n.254
			route add fd88::/16 via fd88:$n::fe
		END
		wait_until link_is_up "$n"
	done
}
