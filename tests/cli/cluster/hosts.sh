#!/usr/bin/env bash
# A cluster's hosts are separate where hosts are, share the user's files, and leave nothing behind.
# shellcheck disable=SC2016 # the inner shells expand their own variables
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ip ss jq rping ibv_devices socat

# distinct COUNT COMMAND...: it prints something else on each of so many hosts.
distinct() {
	local host
	expect_output "$1" wc -l < <(for ((host = 0; host < $1; host++)); do
		verbena on "host$host" -- "${@:2}" | md5sum
	done | sort -u)
}

are_separate() {
	local host
	expect_output host0 hostname
	expect_output host2 verbena on host2 -- cat /etc/hostname
	expect_match '^10\.88\.0\.3 +host2' getent hosts host2
	expect_match ' host1' verbena on host2 -- getent hosts 10.88.0.2
	expect_match localhost getent hosts 127.0.0.1
	expect_match '^eth0.* 10\.88\.0\.2/24' verbena on host1 -- ip -brief address
	expect_output $'eth0\nlo' ls /sys/class/net
	distinct 3 ibv_devices
	distinct 3 cat /proc/sys/kernel/random/boot_id
	for host in host0 host1; do
		verbena on $host -- socat TCP-LISTEN:80 SYSTEM:hostname &
		wait_until listens $host 80
	done
	expect_output host1 socat -u TCP:host1:80 -
	expect_output host0 verbena on host2 -- socat -u TCP:host0:80 -
	touch /dev/shm/segment
	verbena on host1 -- test ! -e /dev/shm/segment
}
inside are_separate --hosts 3

move_data() {
	pings host2
	(($(counter_of host2 sent_bytes) >= 20000 && $(counter_of host1 rcvd_pkts) == 0)) ||
		fail "the bytes did not go to host2 alone"
	verbena stat --json >"$tmp/json"
	expect_json '[.devices[] | .host + " " + .address] ==
		["host0 10.88.0.1", "host1 10.88.0.2", "host2 10.88.0.3"]'
	expect_json '[.devices[].counters.sent_bytes > 0] == [true, false, true]'
	expect_match '^host2 verbena0: .* at 10.88.0.3' verbena on host1 -- verbena stat
	expect_match '^verbena_port_up\{.*host="host1"' verbena stat --prometheus
	verbena top --json --count 1 --interval 10ms >"$tmp/json"
	expect_json '[.devices[].host] == ["host0", "host1", "host2"]'
	verbena stat --json --host host1 >"$tmp/json"
	expect_json '[.devices[].host] == ["host1"]'
}
inside move_data --hosts 3 --require-rdma
inside move_data --hosts 3 --require-rdma --device iwarp

has_two_rails() {
	expect_match 'verbena1' verbena on host1 -- ibv_devices
	pings host1-eth1
	(($(counter_of host1 sent_bytes verbena1) >= 20000 && $(counter_of host1 sent_bytes) == 0)) ||
		fail "the bytes did not take the second rail"
}
inside has_two_rails --devices 2

# Without the library, nothing but the kernel answers.
bare() {
	env -u LD_PRELOAD "$@"
}

has_counted() {
	(($(bare cat "$1/counters/port_xmit_data") >= 5000))
}

shows_real_files() {
	local port=/sys/class/infiniband/verbena0/ports/1
	expect_match '^infiniband$' bare ls /sys/class
	expect_output directory bare stat -c %F /sys/class/infiniband
	expect_output '4: ACTIVE' bare cat $port/state
	expect_output 0 bare cat $port/counters/port_xmit_data
	pings host1
	wait_until has_counted $port
	verbena fault port down --host host0
	wait_until prints '1: DOWN' bare cat $port/state
}
inside shows_real_files

# The user, files, directory and status are as outside.
expect_output "$(as-user id -u) $(as-user id -g) $tmp" "${cluster[@]}" -- sh -c 'echo $(id -u) $(id -g) $PWD'
"${cluster[@]}" -- ssh host1 'echo made >file'
expect_output "$(as-user id -u) made" echo "$(stat -c %u file) $(<file)"
expect_output input "${cluster[@]}" cat <<<input
"${cluster[@]}" -- sh -c 'exit 42' || expect_output 42 echo $?
expect_output host1 "${cluster[@]}" -- verbena cluster -- ssh host1 hostname
if ((EUID == 0)); then
	expect_output 65534 "$verbena" cluster -- ssh host1 "stat -c %u $tmp/file"
fi

refuses() {
	expect_refusal "$1" "$2" "${cluster[@]}" "${@:3}"
}
refuses 2 'no command' --hosts 3
for count in 0 -1 129 99999999999999999999 three 2.5 ''; do
	refuses 2 "--hosts must be from 1 to 128, not '$count'" --hosts "$count" true
done
refuses 2 'at most 256 devices in all' --hosts 128 --devices 3 true
refuses 2 'makes its own interfaces' --netdev lo true
refuses 2 'ib sends no packets' --device ib true
refuses 2 "--recovery .* not 'quick'" --recovery quick true
refuses 1 'missing.yaml.*No such file' --faults missing.yaml true
refuses 1 'own files in /dev/shm' --capture /dev/shm/lost.pcap true
refuses 127 "cannot run 'no-such-program'" no-such-program
expect_refusal 255 'no host1 outside a cluster' "$verbena" on host1 -- true

# A user namespace that may have no children is how many machines refuse them.
refused=(as-user unshare --user --map-root-user sh -c
	'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set -all "$@"' sh "$verbena")
expect_refusal 1 'needs user namespaces.*; raise .*max_user_namespaces' "${refused[@]}" cluster true
"${refused[@]}" doctor --json >"$tmp/json"
expect_json '.checks[] | select(.name == "user-namespaces") |
	.status == "limited" and (.mend | test("max_user_namespaces"))'
expect_match '^ok +user-namespaces' as-user "$verbena" doctor

# However it ends, no process and no file stays, not even those of daemons.
echo 'events: [loss: 1%]' >lossy.yaml
rm -rf "$VERBENA_DIR"
for signal in TERM KILL; do
	spawn doomed "${cluster[@]}" --faults lossy.yaml --summary -- \
		sh -c 'ssh host1 "setsid -f sleep 600"; echo up; sleep 600'
	wait_for_log doomed '^up'
	mapfile -t members < <(family "$pid")
	((${#members[@]} >= 8)) || fail "only ${#members[@]} processes were found"
	kill -s $signal "$pid"
	finish "$pid" 2>/dev/null || expect_output $signal kill -l $?
	for member in "${members[@]}"; do wait_until has_ended "$member"; done
	[[ ! -e $VERBENA_DIR && ! -e /dev/shm/.verbena ]] || fail "files were left behind"
done
