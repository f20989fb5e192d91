# shellcheck shell=bash
# What the iWARP shell tests share.
# shellcheck source=../../lib/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../lib/lib.sh"

# decode FILE ARG...: tshark, kept from guessing at what the payloads hold.
decode() {
	tshark -r "$1" -o tcp.try_heuristic_first:TRUE --disable-protocol rpcordma \
		--disable-protocol smb_direct "${@:2}" 2>/dev/null
}

# check_capture FILE OPCODE...: no frame is malformed or has a bad CRC, and each opcode occurs.
check_capture() {
	local opcode
	decode "$1" -O iwarp_mpa,iwarp_ddp_rdmap >"$tmp/decoded"
	! grep -iE 'malformed|bad crc' "$tmp/decoded" || fail "tshark finds fault with $1"
	grep -q 'Request frame header' "$tmp/decoded" || fail "no MPA request in $1"
	for opcode in "${@:2}"; do
		grep -q "OpCode: $opcode (" "$tmp/decoded" || fail "no $opcode in $1"
	done
}
