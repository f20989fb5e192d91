#!/usr/bin/env bash
# How long a cluster takes to start and end, and how much memory it holds. It runs without root.
# shellcheck disable=SC2016 # the inner shells expand their own variables
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
drop_root
as-user "$verbena" cluster --hosts 1 -- true || skip "a cluster cannot be made here"

# seconds HOSTS: from the command until it has ended, with the last host's device opened meanwhile.
seconds() {
	local started=$EPOCHREALTIME
	as-user "$verbena" cluster --hosts "$1" -- verbena on "host$(($1 - 1))" -- ibv_devinfo >/dev/null
	awk -v from="$started" -v to="$EPOCHREALTIME" 'BEGIN { print to - from }'
}

# Free pages that wait on a processor's own list are missing from MemFree.
free_kib() {
	awk -v page="$(getconf PAGESIZE)" '$1 == "MemFree:" { sum += $2 }
		$1 == "count:" { sum += $2 * page / 1024 } END { printf "%d\n", sum }' /proc/meminfo /proc/zoneinfo
}

# mebibytes HOSTS: what the machine has less of, so the kernel's share counts too.
mebibytes() {
	local before during
	# The kernel takes the last cluster's namespaces apart at its leisure.
	sleep 3
	before=$(free_kib)
	during=$(as-user "$verbena" cluster --hosts "$1" -- bash -c "$(declare -f free_kib); free_kib")
	echo $((before > during ? (before - during) / 1024 : 0))
}

# Of `verbena on host1 -- true`.
milliseconds_on() {
	as-user "$verbena" cluster -- bash -c 'from=${EPOCHREALTIME/./}
		for _ in {1..100}; do verbena on host1 -- true; done
		echo $((${EPOCHREALTIME/./} - from))e-5'
}

heading 'A cluster' Verbena ' '
compare '3 hosts, start to end' s '<= 1' 'seconds 3'
compare '64 hosts, start to end' s '<= 10' 'seconds 64'
compare '64 hosts, memory' MiB '<= 256' 'mebibytes 64'
compare 'a program on another host' ms - milliseconds_on
