# shellcheck shell=bash
# What the scripts about faults share. Source it after tests/lib/lib.sh.
# shellcheck disable=SC2154 # the variables of tests/lib/lib.sh
need jq

op_stream=$VB_BUILD/tests/suites/faults/op_stream
# Two more hosts on loopback.
# shellcheck disable=SC2034 # for the caller
{
	host_a=127.$((($$ >> 16) + 64)).$((($$ >> 8) & 255)).$((($$ & 127) * 2))
	host_b=${host_a%.*}.$((($$ & 127) * 2 + 1))
}

# fault_file NAME EVENT...: writes $tmp/NAME.yaml and sets $faults. $settings goes before the events.
fault_file() {
	faults=$tmp/$1.yaml
	shift
	printf '%s\nevents:\n' "${settings:-version: 1}" >"$faults"
	(($# == 0)) || printf '  - {%s}\n' "$@" >>"$faults"
}

# fabric FILTER [OPTION...]: applies a jq filter to the state of the fabric.
fabric() {
	"$verbena" fault show --json "${@:2}" | jq -e ".fabrics[0] | $1"
}

fabric_has() {
	fabric "$@" >/dev/null
}

# watch_events NAME RUN_OPTION...: spawns ibv_asyncwatch, which also keeps the fabric in being.
watch_events() {
	spawn "$1" "$verbena" run "${@:2}" -- ibv_asyncwatch
	wait_for_log "$1" 'async event FD'
}

hubs_have_left() {
	! compgen -G "$VERBENA_DIR/*.socket" >/dev/null
}

# counter NAME RUN_OPTION...
counter() {
	"$verbena" run "${@:2}" -- cat "/sys/class/infiniband/verbena0/ports/1/hw_counters/$1"
}

# start_server ADDRESS PREFIX...: spawns an op_stream server, and sets $server and $port.
start_server() {
	port=$(free_port)
	spawn server "${@:2}" "$op_stream" serve "$1" "$port"
	# shellcheck disable=SC2034 # for the caller
	server=$pid
	wait_for_log server listening
}

# start_stream COMMAND...: starts an op_stream client, and sets $timeout to what it reports.
start_stream() {
	rm -f "$tmp/orders" "$tmp/answers"
	mkfifo "$tmp/orders" "$tmp/answers"
	# shellcheck disable=SC2016 # for the inner shell
	spawn client bash -c 'exec "$@" <"$0/orders" >"$0/answers"' "$tmp" "$@"
	stream=$pid
	exec {orders}>"$tmp/orders" {answers}<"$tmp/answers"
	hear timeout
	# shellcheck disable=SC2034 # for the caller
	timeout=${heard[1]}
}

# hear WORD: the client's next line must begin so. Its words are left in the array `heard`.
hear() {
	read -rt "${patience:-30}" -u "$answers" -a heard || fail "the client did not say '$1'"
	[[ ${heard[0]} == "$1" ]] || fail "the client said '${heard[*]}', and not '$1'"
}

# Waits for two more operations. ${heard[1]} is then the slowest since the last call, in ns.
mark() {
	echo >&"$orders"
	hear slowest
}

end_stream() {
	echo -n . >&"$orders"
	hear 'done'
	exec {orders}>&- {answers}<&-
	finish "$stream"
}

# The client must end with a completion of this status.
expect_failure() {
	hear failed
	((heard[1] == $1)) || fail "the client failed with status ${heard[1]}, and not $1"
	exec {orders}>&- {answers}<&-
	finish "$stream" || true
}

# set_trap HOST: readies nftables there to note the RoCE source ports that arrive, and drop some.
set_trap() {
	need nft
	on-host "$1" nft -f - <<-END
		table ip hole {
			set seen { type inet_service; flags dynamic; }
			set dead { type inet_service; }
			chain arriving {
				type filter hook prerouting priority -300;
				udp dport 4791 udp sport @dead counter drop
				udp dport 4791 add @seen { udp sport }
			}
		}
	END
}

# spring_trap HOST: drops the source port that the stream now uses, and no other. If the stream
# is found to be between ports, it returns false; otherwise ${heard[1]} is the stall.
spring_trap() {
	local ports
	on-host "$1" nft 'flush set ip hole dead; flush set ip hole seen'
	mark
	ports=$(on-host "$1" nft list set ip hole seen | sed -n 's/.*elements = { \([0-9]*\) }.*/\1/p')
	[[ $ports ]] || return 1
	local before
	before=$(trapped "$1")
	mark
	on-host "$1" nft add element ip hole dead "{ $ports }"
	mark
	(($(trapped "$1") > before))
}

trapped() {
	on-host "$1" nft list chain ip hole arriving | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'
}
