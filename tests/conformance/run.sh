#!/usr/bin/env bash
# run.sh WAY [PATTERN]: the conformance suite over one transport or kind of device.
# The way `rxe` runs it on Linux's own device instead, to compare.
# shellcheck source=../lib/lib.sh
source "$(dirname "$0")/../lib/lib.sh"

way=$1 pattern=${2:-*}
suite=$VB_BUILD/tests/conformance/conformance
if [[ $way == rxe ]]; then
	need_linux_peer
	linux-peer guest "$suite '$pattern'"
	exit
fi

drop_root "$suite" "$VB_BUILD/tests/lib/refuse"
before=(as-user) options=() checks=()
case $way in
mapped) checks=(--passive-target --counter shm_mapped_bytes) ;;
ib) options=(--device ib) checks=(--passive-target --counter shm_mapped_bytes) ;;
cross-copy)
	options=(--zero-copy off) checks=(--passive-target --counter shm_cross_copy_bytes)
	[[ $(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0) == 0 ]] ||
		skip "Yama refuses cross-process copies here"
	;;
ring) before+=(bin/refuse cross-copy) options=(--zero-copy off) checks=(--counter shm_ring_bytes) ;;
wire) options=(--wire --address "$loopback") checks=(--counter sent_bytes) ;;
iwarp) options=(--device iwarp) checks=(--counter sent_bytes) ;;
hosts | iwarp-hosts)
	make_hosts 2
	[[ $way == hosts ]] || options=(--device iwarp)
	before=(on-host 1 env CONFORMANCE_ADDRESS=10.88.0.1)
	peer="on-host 2 env CONFORMANCE_ADDRESS=10.88.0.2 $verbena run ${options[*]} --"
	checks=(--counter sent_bytes --peer "$peer")
	;;
*) fail "no such way: $way" ;;
esac

spawn suite "${before[@]}" "$verbena" run "${options[@]}" -- bin/conformance "${checks[@]}" "$pattern"
status=0
patience=280 finish "$pid" || status=$?
awk '/^\[ +OK \]/ { held = ""; next } /^\[ RUN/ { printf "%s", held; held = "" }
	{ held = held $0 "\n" } /^\[ +(FAILED|PASSED|ERROR)/ { printf "%s", held; held = "" }
	END { printf "%s", held }' suite.log
rm suite.log
exit "$status"
