#!/usr/bin/env bash
# Stock programs between Verbena, run by an ordinary user, and Linux's rxe: each as client and as
# server, over IPv4 and IPv6, and with loss. Runs inside linux-peer.
#
#   checks.sh [PATTERN]    only the checks whose names match, as in 'rping.*ipv6'
# shellcheck source=tests/lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"

pattern=${1:-.}
patience=60
port=20000
failures=()
checks=0

declare -A address=(
	[verbena-ipv4]=10.77.0.1 [verbena-ipv6]=fd77::1 [linux-ipv4]=10.77.0.2 [linux-ipv6]=fd77::2
)
declare -A gid

# on verbena|linux COMMAND [ARG...]
on() {
	local side=$1
	shift
	if [[ $side == linux ]]; then
		guest "timeout $patience ${*@Q}"
	else
		timeout "$patience" as-user "$verbena" run --netdev wire0 -- "$@"
	fi
}

find_gids() {
	local side family table
	for side in verbena linux; do
		table=$(on "$side" ibv_devinfo -v)
		for family in ipv4 ipv6; do
			gid[$side-$family]=$(sed -En \
				"s/.*GID\[ *([0-9]+)\].*[[:space:]:]${address[$side-$family]},.*/\1/p" \
				<<<"$table" | tail -n 1)
			[[ ${gid[$side-$family]} ]] || fail "$side has no GID for $family"
		done
	done
}

# listens SIDE tcp|cm
listens() {
	case $1-$2 in
	verbena-tcp) is_listening $$ "$port" ;;
	verbena-cm) as-user "$verbena" stat | grep -E "listening.*:$port|:$port.*listening" ;;
	linux-tcp) guest "[[ \$(</proc/net/tcp)\$(</proc/net/tcp6) =~ :$(printf %04X "$port")\ [0:]+\ 0A ]]" ;;
	linux-cm) guest rdma resource show cm_id | grep "LISTEN.*:$port" ;;
	esac >/dev/null 2>&1
}

is_ready() {
	has_ended "$1" || listens "$server" "$2"
}

# exchange tcp|cm PROOF SERVER_COMMAND CLIENT_COMMAND: both succeed, and the client prints PROOF.
exchange() {
	local served=0 words
	read -ra words <<<"$3"
	spawn server on "$server" "${words[@]}"
	wait_until is_ready "$pid" "$1"
	read -ra words <<<"$4"
	on "$client" "${words[@]}" >"$tmp/client.log" 2>&1 </dev/null || {
		stop "$pid"
		return 1
	}
	finish "$pid" || served=$?
	((served == 0)) && grep -qE -- "$2" "$tmp/client.log"
}

check_rping() {
	local options="-a $target -p $port -C $((lossy ? 25 : 5)) -S 10000 -V"
	exchange cm 'ping data: rdma-ping-4: ' "rping -s $options" "rping -c -v $options"
}

check_ucmatose() {
	local options="-p $port -c 3 -C 20 -S 5000"
	exchange cm 'return status 0' "ucmatose -b $target $options" "ucmatose -s $target $options"
}

check_udaddy() {
	local options="-c 2 -C 5 -S 1000" port=7174
	exchange cm 'return status 0' "udaddy -b $target $options" "udaddy -s $target $options"
}

# The server of these binds only its first wildcard address, so they meet over IPv4 in any case.
pingpong() {
	local command="ibv_$1_pingpong -p $port -n 40 -c ${*:2} -g"
	exchange tcp '^40 iters in' "$command ${gid[$server-$family]}" \
		"$command ${gid[$client-$family]} ${address[$server-ipv4]}"
}

check_rc_pingpong() { pingpong rc -s 10000 -m 1024; }
check_uc_pingpong() { pingpong uc -s 10000 -m 4096; }
check_ud_pingpong() { pingpong ud -s 2000; }

perftest() {
	local command="ib_$1_bw -F -p $port -n 50 -t 8 ${*:2} -x"
	exchange tcp '^ *(8|32768) +50 ' "$command ${gid[$server-$family]}" \
		"$command ${gid[$client-$family]} ${address[$server-ipv4]}"
}

check_write() { perftest write -s 32768; }
check_send() { perftest send -s 32768; }
check_read() { perftest read -s 32768; }
check_atomic() { perftest atomic; }

check_perftest_cm() {
	local command="ib_write_bw -R -F -p $port -n 50 -t 8 -s 32768"
	exchange cm '^ *32768 +50 ' "$command" "$command $target"
}

# A program that exits on its last message cannot acknowledge it twice, so on any device a run
# fails when that very acknowledgement is lost. And perftest -R does not wait for its server,
# which an emulated guest on a busy machine can make very late.
try_again() {
	((lossy)) || [[ $1 == perftest_cm ]] || return 1
	echo "once more, after:"
	tail -v -n 3 "$tmp"/{server,client}.log | cut -c -160
	port=$((port + 1))
	"check_$1"
}

# run_all ipv4|ipv6 PROGRAM...
run_all() {
	local family=$1 program server client target name
	for program in "${@:2}"; do
		for server in linux verbena; do
			client=linux
			[[ $server == verbena ]] || client=verbena
			target=${address[$server-$family]}
			name="$program, $server serving, $family$( ((!lossy)) || echo ', with loss')"
			[[ $name =~ $pattern ]] || continue
			port=$((port + 1)) checks=$((checks + 1))
			if "check_$program" || try_again "$program"; then
				echo "ok at $SECONDS s: $name"
			else
				failures+=("$name")
				echo "FAILED: $name"
				tail -v -n 12 "$tmp"/{server,client}.log | cut -c -160
			fi
		done
	done
}

# dissect FILTER [OPTION...]: tshark's RPC-over-RDMA would claim, and fault, any short message.
dissect() {
	tshark -r "$tmp/wire.pcap" --disable-protocol rpcordma -Y "$@" 2>"$tmp/tshark.log"
}

check_capture() {
	local malformed kinds
	malformed=$(dissect '_ws.malformed || !infiniband')
	[[ ! $malformed ]] || fail "tshark cannot decode: $(head <<<"$malformed")"
	[[ $pattern == . ]] || return 0
	kinds=$(dissect 'ip.src == 10.77.0.1 && infiniband.mad' -T fields -e infiniband.mad.attributeid |
		sort -u | xargs)
	[[ $kinds =~ 0x0010.*0x0013\ 0x0014\ 0x0015\ 0x0016\ 0x0017\ 0x0018 ]] ||
		fail "the capture lacks some of the connection manager's messages: it has $kinds"
}

# Each side drops packets as they come in.
start_losing() {
	cat >"$PEER_DIR/loss.nft" <<-END
		table inet loss {
			chain in {
				type filter hook input priority 0
				udp dport 4791 numgen random mod 100 0 counter drop
			}
		}
	END
	nft -f "$PEER_DIR/loss.nft"
	guest nft -f "$PEER_DIR/loss.nft"
	at_exit 'nft delete table inet loss; guest nft delete table inet loss'
	lossy=1
}

check_losses() {
	[[ $pattern == . ]] || return 0
	nft list table inet loss | grep 'counter packets [1-9]' || fail "Verbena lost no packet"
	guest nft list table inet loss | grep 'counter packets [1-9]' || fail "Linux lost no packet"
}

drop_root "$VB_BUILD/tests/test_rdmacm"
# Like a kernel, it is there to answer a peer after a program has gone.
spawn hub as-user "$verbena" hub --netdev wire0
find_gids

if [[ librdmacm =~ $pattern ]]; then
	on linux "$tmp/bin/test_rdmacm" 10.77.0.2 >"$tmp/rdmacm.log" 2>&1 ||
		fail "Linux does not behave as the tests of librdmacm expect"
	echo "ok at $SECONDS s: Linux passes the tests of librdmacm"
fi

reliable=(rping ucmatose rc_pingpong write read send atomic)
lossy=0
spawn capture bash -c "exec dumpcap -q -B 32 -i wire0 -f 'udp port 4791' -w - >'$tmp/wire.pcap'"
capture=$pid
wait_for_log capture '^File:'
for family in ipv4 ipv6; do
	run_all "$family" "${reliable[@]}" udaddy uc_pingpong ud_pingpong
done
run_all ipv4 perftest_cm
start_losing
run_all ipv4 "${reliable[@]}"
run_all ipv6 rping read
kill -TERM "$capture"
finish "$capture"

((${#failures[@]} == 0)) || fail "${#failures[@]} of $checks: $(printf '\n  %s' "${failures[@]}")"
check_losses
check_capture
