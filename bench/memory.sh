#!/usr/bin/env bash
# Zero copy: a WRITE to each kind of target, and what registration, a move and a fork cost.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need jq

# figure CASE [OPTION...]: a case of tests/memory/figures.c. The options go to `verbena run`.
figure() {
	VB_VERBENA=$verbena taskset -c "${cpus[0]},${cpus[1]}" "$verbena" run "${@:2}" -- \
		"$VB_BUILD/tests/memory/zero_copy" "figures/$1/*" >"$tmp/figure.log" 2>&1 || fail "$1 failed"
	awk '$1 == "figure:" { print $NF }' "$tmp/figure.log"
}

heading 'WRITE of 4 KiB, by its target' Target Plain
compare 'a target with threads' ns '<= 1.5' 'figure write_to_threads' 'figure write_to_plain'
compare 'a target that has forked' ns '<= 1.5' 'figure write_to_forked' 'figure write_to_plain'
compare 'a target that registered a memfd' ns '<= 1.5' 'figure write_to_memfd' 'figure write_to_plain'

heading 'The cost of zero copy' auto off
compare 'register, deregister 1 MiB; 800 descriptors' us '<= 2' 'figure registration' \
	'figure registration --zero-copy off'
compare 'longest pause of 64 threads' ms '<= 5' 'figure pause_of_64_threads'

rounds=$((rounds < 3 ? rounds : 3))
compare 'fork, 1 GiB registered, 1 MiB hot' ms - 'figure fork_with_little_hot' \
	'figure fork_with_nothing_hot --zero-copy off'
compare 'fork, 1 GiB registered, 255 MiB hot' ms - 'figure fork_with_the_most_hot' \
	'figure fork_with_nothing_hot --zero-copy off'
