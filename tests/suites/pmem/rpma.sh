#!/usr/bin/env bash
# The librpma example copies a file into the server's, on every kind of device.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
need cc make
[[ -f /usr/include/librpma.h ]] || skip "librpma-dev is not installed"

make -s -C "$tmp" -f "$root/examples/rpma/Makefile" VPATH="$root/examples/rpma"
head -c 1000003 /dev/urandom >"$tmp/source"
port=$(free_port)
for options in '--device roce' --wire '--device ib' '--device iwarp'; do
	read -ra run <<<"$verbena run $options --address $loopback --"
	rm -f "$tmp/store"
	truncate -s 1000003 "$tmp/store"
	spawn server "${run[@]}" "$tmp/rpma-copy" serve "$loopback" "$port" "$tmp/store"
	wait_for_log server listening
	timeout 60 "${run[@]}" "$tmp/rpma-copy" put "$loopback" "$port" "$tmp/source" ||
		fail "the client, with $options"
	finish "$pid" || fail "the server, with $options"
	cmp "$tmp/source" "$tmp/store" || fail "the copy differs, with $options"
done
