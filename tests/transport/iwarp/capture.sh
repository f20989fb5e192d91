#!/usr/bin/env bash
# tshark decodes what --capture writes, once, whichever ends write it and however they connect.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need tshark rping ib_atomic_lat

# pair FILE 'OPTIONS' 'SERVER' 'CLIENT'
pair() {
	local run server client
	read -ra run <<<"$verbena run --device iwarp --address $loopback --capture $1 $2 --"
	read -ra server <<<"$3 -p $port"
	read -ra client <<<"$4 -p $port"
	spawn server "${run[@]}" "${server[@]}"
	wait_for_port "$pid" "$port"
	timeout 60 "${run[@]}" "${client[@]}" >"$tmp/client.log" 2>&1 || fail "$4"
	finish "$pid" || fail "$3"
}

port=$(free_port)
for mode in 1 2 p2p; do
	pair "$tmp/all.pcap" "--mpa $mode" 'rping -s -C 3 -S 65000 -V' "rping -c -a $loopback -C 3 -S 65000 -V"
done
pair "$tmp/all.pcap" '' 'ib_atomic_lat -F -R -n 5' "ib_atomic_lat -F -R -n 5 $loopback"
check_capture "$tmp/all.pcap" Send Write 'Read Request' 'Read Response' 'Atomic Request' 'Atomic Response'
grep -q 'Good CRC32' "$tmp/decoded" || fail "tshark checked no CRC"
reads=$(grep -c 'OpCode: Read Request' "$tmp/decoded")
((reads == 9)) || fail "nine READs were made, and $reads recorded"
[[ $(grep -c 'Revision: 1' "$tmp/decoded") == 2 ]] || fail "one connection was to use revision 1"
