#!/usr/bin/env bash
# Connections between hosts, and what a user is told when they cannot be made.
#
#   hosts.sh loopback     separate hosts on 127.x addresses, and the death of a hub
#   hosts.sh namespaces   hosts on a veth pair
# shellcheck source=tests/lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
need rping jq

# Two more addresses that no other run has.
IFS=. read -r _ second rest <<<"$loopback"
other=127.$((second + 70)).$rest
third=127.$((second + 140)).$rest

# has_ids COUNT STATE [WRAPPER...]
has_ids() {
	"${@:3}" "$verbena" stat --json |
		jq -e "[.devices[].connections[] | select(.state == \"$2\")] | length == $1" >/dev/null
}

# refused PATTERN COMMAND...: fails, and says so in these words.
refused() {
	! timeout 60 "${@:2}" >"$tmp/client.log" 2>&1 || fail "it connected: ${*:2}"
	grep -qE -- "$1" "$tmp/client.log" || fail "no '$1' from: ${*:2}"
}

a_client_may_start_before_its_server_s_host() {
	local client
	local there=(env VERBENA_DIR="$tmp/there")
	spawn client "$verbena" run --address "$loopback" -- rping -c -a "$other" -C 3 -V
	client=$pid
	wait_until has_ids 1 connecting
	# The server opens its port only as it listens, so no request finds it unprepared.
	spawn server "${there[@]}" "$verbena" run --netdev lo --address "$other" -- rping -s -C 3 -V
	finish "$client" || fail "the client failed"
	finish "$pid" || fail "the server failed"
}

connections_find_the_spine_that_works() {
	local run=("$verbena" run --address "$third" --faults "$tmp/cut.yaml" --)
	local -x VERBENA_DIR=$tmp/cut
	printf '%s\n' 'topology: {reroute: never}' 'events: [{cut: spine0}]' >"$tmp/cut.yaml"
	spawn server "${run[@]}" ucmatose -c 8
	wait_until has_ids 1 listening
	timeout 30 "${run[@]}" ucmatose -c 8 -s "$third" >"$tmp/client.log" 2>&1 ||
		fail "no connections with one of two spines cut"
	stop "$pid"
}

stat_shows_both_ends() {
	local server
	spawn server "$verbena" run -- rping -s -p 7000
	server=$pid
	wait_until has_ids 1 listening
	spawn client "$verbena" run -- rping -c -a 127.0.0.1 -p 7000
	wait_until has_ids 2 established
	"$verbena" stat --json | jq -e --argjson server "$server" '
		[.devices[].connections[] | select(.state == "established")] |
		(map(select(.pid == $server))[0]) as $ours | (map(select(.pid != $server))[0]) as $theirs |
		$ours.local == "127.0.0.1:7000" and $ours.remote == $theirs.local and
		$ours.qpn == $theirs.peer_qpn and $ours.peer_qpn == $theirs.qpn' >/dev/null ||
		fail "the two ends do not match: $("$verbena" stat)"
	stop "$pid"
	wait_until has_ids 0 established
	stop "$server"
}

a_dead_hub_ends_the_wait() {
	local hub
	export VERBENA_DIR=$tmp/doomed
	spawn hub "$verbena" hub
	hub=$pid
	wait_until compgen -G "$VERBENA_DIR/*.sock*" >/dev/null
	spawn server "$verbena" run -- ucmatose
	wait_until has_ids 1 listening
	stop "$hub"
	finish "$pid" || true
	grep -q 'Input/output error' "$tmp/server.log" || fail "the listener got no EIO"
}

# serve OPTION...: a listener on host 2, in $pid.
serve() {
	spawn server on-host 2 "$@"
	wait_until has_ids 1 listening on-host 2
}

only_netdev_lets_other_hosts_in() {
	local open
	serve "$verbena" run -- rping -s -p 7001
	open=$pid
	spawn server on-host 2 env -u VERBENA_NETDEV "$verbena" run --address 10.88.0.2 -- \
		rping -s -p 7002
	wait_until has_ids 2 listening on-host 2
	refused 'REJECTED, error 8' on-host 1 "$verbena" run -- rping -c -a 10.88.0.2 -p 7002 -C 1
	on-host 1 "$verbena" run -- rping -c -a 10.88.0.2 -p 7001 -C 1 -V 2>"$tmp/client.log"
	stop "$pid"
	stop "$open"
	wait_until has_ids 0 listening on-host 2
}

a_killed_client_disconnects_its_server() {
	local server
	serve "$verbena" run -- rping -s -a ::
	server=$pid
	spawn client on-host 1 "$verbena" run -- rping -c -a fd88::2
	wait_until has_ids 1 established on-host 2
	stop "$pid"
	wait_for_log server 'DISCONNECT EVENT'
	stop "$server"
	wait_until has_ids 0 listening on-host 2
}

failures_name_their_cause() {
	refused 'cannot reach 10.88.0.2.*--netdev' \
		on-host 1 env -u VERBENA_NETDEV "$verbena" run -- rping -c -a 10.88.0.2
	refused 'cannot reach 192.0.2.1: Network is unreachable' \
		on-host 1 "$verbena" run -- rping -c -a 192.0.2.1
	ip -n "$VB_NETNS-2" link set eth0 mtu 1500
	serve "$verbena" run -- rping -s
	refused 'path MTU of 4096.*same MTU' on-host 1 "$verbena" run -- rping -c -a 10.88.0.2
}

case $1 in
loopback)
	a_client_may_start_before_its_server_s_host
	connections_find_the_spine_that_works
	stat_shows_both_ends
	a_dead_hub_ends_the_wait
	;;
namespaces)
	make_hosts 2
	only_netdev_lets_other_hosts_in
	a_killed_client_disconnects_its_server
	failures_name_their_cause
	;;
*) fail "unknown setting: $1" ;;
esac
