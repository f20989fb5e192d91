#!/usr/bin/env bash
# Started without standard input, output or error, nothing writes its messages into a file.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
program=$VB_BUILD/tests/suites/descriptors/closed_stdio
cd "$tmp"

echo "The library's own descriptors"
"$verbena" run -- "$program" steps || fail "line $? of closed_stdio.c"
"$verbena" run --address "$loopback" --capture packets.pcap -- "$program" steps ||
	fail "line $? of closed_stdio.c, on the wire"

echo "The library's messages, in a program whose file has become descriptor 2"
: >data
"$verbena" run -- env VERBENA_RECOVERY=bad "$program" file data 2>&-
[[ ! -s data ]] || fail "the program's file got: $(<data)"

echo "A program inherits them closed"
"$verbena" run -- test ! -e /proc/self/fd/0 -a ! -e /proc/self/fd/1 <&- >&-

echo "A target's disk, and a copy's file"
head -c 1000100 /dev/urandom >original
nvme=("$verbena" run -- "$verbena" nvme)
for closing in '<&-' '>&-' '2>&-' '<&- >&- 2>&-'; do
	cp original disk.img
	spawn target bash -c "exec \"\$@\" $closing" - "${nvme[@]}" serve disk.img
	wait_for_cm_listener "$pid"
	rm -f copy
	bash -c "exec \"\$@\" $closing" - "${nvme[@]}" read 127.0.0.1 copy
	kill -TERM "$pid"
	finish "$pid" || fail "with $closing the target did not stop cleanly"
	cmp original disk.img
	cmp copy <(head -c 999936 original)
done
