#!/usr/bin/env bash
# Against Linux's siw, as client and as server: rping and perftest. tshark reads what Linux sent.
# Linux's NVMe host meets our target over iWARP in tests/nvme/linux.sh.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

if [[ ! ${PEER_DIR:-} ]]; then
	need_linux_peer
	need rping ib_write_bw tshark
	linux-peer --siw "$0"
	exit
fi

patience=120
port=7000
run=("$verbena" run --device iwarp --netdev wire0)

# siw fails a SEND that it has sent whole if the peer's FIN comes before its own call returns, which
# under emulation happens to perftest's goodbye. Our end must still have received that.
failed_only_at_goodbye() {
	grep -q 'Bad wc status 2$' "$tmp/linux.log" && grep -q 'Failed to close connection' "$tmp/linux.log"
}

# we_serve 'OPTIONS' 'SERVER' 'CLIENT'
we_serve() {
	local words
	port=$((port + 1))
	read -ra words <<<"$1 -- $2 -p $port"
	spawn ours "${run[@]}" "${words[@]}"
	wait_for_port "$pid" "$port"
	guest "timeout 100 $3 -p $port" >"$tmp/linux.log" 2>&1 || failed_only_at_goodbye ||
		fail "Linux's $3, with '$1'"
	finish "$pid" || fail "our $2, with '$1'"
}

# linux_serves 'OPTIONS' 'SERVER' 'CLIENT'
linux_serves() {
	local words
	port=$((port + 1))
	read -ra words <<<"$1 -- $3 -p $port"
	spawn linux guest "timeout 100 $2 -p $port"
	wait_until guest "grep -qi ':$(printf %04x "$port") 0*:0000 0A' /proc/net/tcp /proc/net/tcp6"
	timeout 100 "${run[@]}" "${words[@]}" >"$tmp/ours.log" 2>&1 || fail "our $3, with '$1'"
	finish "$pid" || failed_only_at_goodbye || fail "Linux's $2, with '$1'"
}

ping='-V -C 10 -S 65000'
for options in "--capture $tmp/siw.pcap" '--mpa 2 --mpa-crc off'; do
	linux_serves "$options" "rping -s $ping" "rping -c -a 10.77.0.2 $ping"
done
for options in "--capture $tmp/siw.pcap" '--mpa-crc off'; do
	we_serve "$options" "rping -s $ping" "rping -c -a 10.77.0.1 $ping"
done
we_serve '' "rping -s -a :: $ping" "rping -c -a fd77::1 $ping"
linux_serves '' "rping -s -a :: $ping" "rping -c -a fd77::2 $ping"
check_capture "$tmp/siw.pcap" Send Write 'Read Request' 'Read Response'

# longest_ulpdu SOURCE
longest_ulpdu() {
	decode "$tmp/siw.pcap" -Y "ip.src == $1" -T fields -e iwarp_mpa.ulpdulength | sort -n | tail -n 1
}

# The link's TCP segments hold 8,948 bytes, of which MPA takes 6.
ours=$(longest_ulpdu 10.77.0.1)
echo "the longest ULPDU is $ours bytes, and Linux's $(longest_ulpdu 10.77.0.2)"
((ours > 4000 && ours <= 8942)) || fail "our FPDUs do not follow the TCP segment size"

for verb in write read send; do
	perftest="ib_${verb}_bw -F -R -s 200000 -n 20"
	we_serve '' "$perftest" "$perftest 10.77.0.1"
	linux_serves '' "$perftest" "$perftest 10.77.0.2"
done
# Not rping: under revision 1, siw gives its server no READs.
linux_serves '--mpa 1' "$perftest" "$perftest 10.77.0.2"
