#!/usr/bin/env bash
# Without --netdev a listener cannot be reached from another host; with it, by IPv4 and IPv6. When
# a program is killed, its peer is disconnected. A listener that never answers is given up.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need rping ss socat
make_hosts 2
run=("$verbena" run --device iwarp --)

spawn silent on-host 1 socat -u TCP-LISTEN:7000,bind=10.88.0.1 /dev/null
wait_for_port "$pid" 7000
spawn unanswered on-host 2 "${run[@]}" rping -c -a 10.88.0.1 -p 7000

spawn private on-host 1 env -u VERBENA_NETDEV "${run[@]}" rping -s -a :: -p 7001
wait_for_port "$pid" 7001
! on-host 1 ss -Hltn sport 7001 | grep -vE ' (127\.0\.0\.1|\[::1\]):7001 ' || fail "it listens beyond loopback"
! on-host 2 "${run[@]}" rping -c -a 10.88.0.1 -p 7001 -C 1 2>"$tmp/refused.log" || fail "it was reached"
grep -q REJECTED "$tmp/refused.log" || fail "a closed port must reject"
on-host 1 env -u VERBENA_NETDEV "${run[@]}" rping -c -a 10.88.0.1 -p 7001 -C 1 -V ||
	fail "a local address must reach a local listener"
finish "$pid"

for address in 10.88.0.1 fd88::1; do
	spawn server on-host 1 "${run[@]}" rping -s -a :: -p 7002 -V
	wait_for_port "$pid" 7002
	on-host 2 "${run[@]}" rping -c -a "$address" -p 7002 -C 20 -V || fail "rping to $address"
	finish "$pid" || fail "the server at $address"
done

spawn server on-host 1 "${run[@]}" rping -s -p 7003 -V
server=$pid
wait_for_port "$server" 7003
spawn client on-host 2 "${run[@]}" rping -c -a 10.88.0.1 -p 7003 -v
wait_for_log client 'ping data'
stop "$pid"
finish "$server" || true
grep -q 'DISCONNECT' "$tmp/server.log" || fail "the survivor saw no disconnect"

wait_for_log unanswered 'UNREACHABLE, error -110'
