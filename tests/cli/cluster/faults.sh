#!/usr/bin/env bash
# Faults in a cluster: hosts by name, and power cuts.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ss jq socat rping ib_write_bw

has_received() {
	(($(counter_of "$1" rcvd_pkts) > 0))
}

# start_stream HOST: writes to it until that fails. Sets $server and $client.
start_stream() {
	verbena on "$1" -- ib_write_bw -D 600 -t 1 -u 14 -F >/dev/null 2>"$tmp/server.log" &
	server=$!
	wait_until listens "$1" 18515
	ib_write_bw -D 600 -t 1 -u 14 -F "$1" >"$tmp/client.log" 2>&1 &
	client=$!
	wait_until has_received "$1"
}

stream_times_out() {
	! wait "$client" || fail "the stream went on"
	expect_match 'Failed status 12' cat "$tmp/client.log"
}

is_down() {
	! verbena on "$1" -- true 2>/dev/null
}

crashes() {
	local boot_id arrived=/sys/class/net/eth0/statistics/rx_packets before
	boot_id=$(ssh host1 cat /proc/sys/kernel/random/boot_id)
	start_stream host1
	verbena fault crash host1
	before=$(<$arrived)
	wait "$server" || expect_output 255 echo $?
	expect_match 'host1 has crashed' cat "$tmp/server.log"
	expect_refusal 255 'host1 is down' ssh host1 true
	stream_times_out
	expect_output "$before" cat $arrived
	verbena stat --json >"$tmp/json"
	expect_json '[.devices[].host] == ["host0", "host2"] and .hosts_down == ["host1"]'
	expect_match '^Crashed: host1$' verbena stat

	# A process that merely died would have had its sockets closed for it.
	verbena on host2 -- socat -u TCP-LISTEN:80 - 2>/dev/null &
	wait_until listens host2 80
	exec 3<>/dev/tcp/host2/80
	verbena fault crash host2
	expect_match '^ESTAB' ss -Htn 'dport = 80'

	verbena fault restore host1
	[[ $(ssh host1 cat /proc/sys/kernel/random/boot_id) != "$boot_id" ]] || fail "it did not reboot"
	expect_output 0 counter_of host1 rcvd_pkts
	pings host1
	is_down host2 || fail "host2 was restored too"
	verbena fault restore all
	pings host2

	verbena fault crash host1 --for 100ms
	wait_until verbena on host1 -- true 2>/dev/null
	verbena fault crash 10.88.0.2 --at 100ms
	wait_until is_down host1
	verbena fault clear >/dev/null
	expect_output host1 ssh host1 hostname
	expect_refusal 1 "no host 'host3'" verbena fault crash host3
	expect_refusal 1 "no host 'host3'" verbena fault cut host3
	expect_refusal 2 'crash needs a host' verbena fault crash
	expect_refusal 2 "needs a duration .* not 'ever'" verbena fault crash host1 --for ever
}
inside crashes --hosts 3
expect_refusal 1 'no host1 outside a cluster' "$verbena" fault crash host1
expect_refusal 255 'host0 has crashed' "${cluster[@]}" -- verbena fault crash host0

# A fault needs no running program, and outlives a crash.
cuts() {
	verbena fault cut host2 --direction up
	verbena fault crash host2 --for 1ms
	wait_until verbena on host2 -- true 2>/dev/null
	start_stream host2
	stream_times_out
	start_stream host1
	verbena fault cut host1
	stream_times_out
	expect_match 'cut host1$' verbena fault show
	verbena fault restore host1
	pings host1
}
inside cuts --hosts 3

cat >named.yaml <<'END'
topology:
  hosts: {host0: leaf1, host1: leaf0}
events:
  - {drop: send, link: host1-eth1, direction: up}
  - {port: down, host: host2}
END
follows_the_file() {
	local device
	for device in verbena0 verbena1; do
		expect_output '1: DOWN' ssh host2 cat /sys/class/infiniband/$device/ports/1/state
	done
	expect_match '10.88.1.1 on leaf1' verbena fault show
	pings host1
	expect_output 0 counter_of host1 fault_drops
	pings host1-eth1
	expect_output 1 counter_of host1 fault_drops verbena1
}
inside follows_the_file --hosts 3 --devices 2 --faults named.yaml
expect_refusal 1 'named.yaml names host2, which this cluster lacks' \
	"${cluster[@]}" --devices 2 --faults named.yaml true
"${cluster[@]}" --summary -- verbena fault crash host1 2>"$tmp/summary.log"
expect_match 'faults struck: 1$' cat "$tmp/summary.log"
