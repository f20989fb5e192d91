# shellcheck shell=bash
# What shell tests and benchmarks share. Sourcing it turns on strict mode and gives:
#
#   $root      the checkout                 $tmp       a scratch folder, removed at exit
#   $VB_BUILD  the build                    $verbena   the command
#   $loopback  a 127.x address of this run's own, so that --wire runs do not meet on port 4791
#
# VERBENA_DIR is private, and tests/tools is on PATH. At exit all that `spawn` started is killed,
# and after a failure the end of each log is shown.
set -euo pipefail
shopt -s inherit_errexit

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
VB_BUILD=$(realpath -m "${VB_BUILD:-$root/build}")
verbena=$VB_BUILD/verbena
tmp=$(mktemp -d /tmp/verbena-test.XXXXXX)
# shellcheck disable=SC2034 # for the caller
loopback=127.$((($$ >> 16) + 1)).$((($$ >> 8) & 255)).$(($$ & 255))
unset "${!VERBENA_@}"
# tests/verbs/check/clean.sh puts every program of a test under the checker, with this folder.
if [[ ${VB_CHECK:-} ]]; then
	export VERBENA_CHECK_REPORT=$VB_CHECK/report.json VERBENA_CHECK_BEGUN=$VB_CHECK/report.json
	[[ ! -e $VB_CHECK/suppressions ]] || export VERBENA_CHECK_SUPPRESS=$VB_CHECK/suppressions
fi
export VB_BUILD VB_TMP=$tmp VB_NETNS=verbena$$ VERBENA_DIR=$tmp/run LC_ALL=C.UTF-8
export PATH=$root/tests/tools:$PATH:/usr/sbin:/sbin
mkdir "$tmp/.spawned"
exit_actions=()

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

# skip REASON: the test cannot run here. In CI that is a failure.
skip() {
	[[ ${CI:-} != true ]] || fail "cannot run, and CI skips nothing: $*"
	echo "SKIP: $*" >&2
	exit 77
}

# need COMMAND...
need() {
	local name
	for name; do
		command -v "$name" >/dev/null || skip "$name is not installed"
	done
}

need_root() {
	((EUID == 0)) || skip "needs root"
}

need_linux_peer() {
	need_root
	need qemu-system-x86_64 busybox cpio depmod xz ip rdma socat
}

# at_exit 'SHELL LINE': runs at exit, last first, once the spawned processes are gone.
at_exit() {
	exit_actions=("$1" "${exit_actions[@]}")
}

# wait_until COMMAND [ARG...]: retries until it succeeds; fails the test after $patience seconds.
wait_until() {
	local deadline=$((SECONDS + ${patience:-60}))
	until "$@"; do
		((SECONDS < deadline)) || fail "timed out waiting for: $*"
		sleep 0.01
	done
}

# Processes

# process_field PID N: a field of /proc/PID/stat, numbered as in proc(5), from 3 on.
process_field() {
	local line fields
	{ read -r line <"/proc/$1/stat"; } 2>/dev/null || return 1
	read -ra fields <<<"${line##*) }"
	echo "${fields[$2 - 3]}"
}

is_running() {
	local state
	state=$(process_field "$1" 3) && [[ $state != Z ]]
}

has_ended() {
	! is_running "$1"
}

# spawn NAME COMMAND [ARG...]: starts it with its output in $tmp/NAME.log, and sets $pid.
spawn() {
	local log=$tmp/$1.log
	shift
	: >"$log"
	"$@" >>"$log" 2>&1 </dev/null &
	pid=$!
	# The start time tells our process from a later one with the same id.
	process_field "$pid" 22 >"$tmp/.spawned/$pid" || true
}

# finish PID: waits for a spawned process, at most $patience seconds, and returns its status.
finish() {
	wait_until has_ended "$1"
	rm -f "$tmp/.spawned/$1"
	wait "$1"
}

# family PID: prints it and its descendants.
family() {
	local children child
	children=$(cat "/proc/$1/task/"*/children 2>/dev/null) || true
	echo "$1"
	for child in $children; do family "$child"; done
}

# stop PID: kills a spawned process and its descendants.
stop() {
	local started
	started=$(cat "$tmp/.spawned/$1" 2>/dev/null) || return 0
	rm -f "$tmp/.spawned/$1"
	{
		[[ $(process_field "$1" 22) != "$started" ]] || family "$1" | xargs kill -KILL || true
		wait "$1" || true
	} 2>/dev/null
}

# Ports

# Prints a port, below the ephemeral range, that no TCP or UDP socket has.
free_port() {
	local port
	while port=$((10000 + SRANDOM % 22000)); do
		grep -qsi ":$(printf %04x "$port") " /proc/net/{tcp,udp}{,6} || break
	done
	echo "$port"
}

is_listening() {
	is_running "$1" || fail "process $1 ended before it listened on port $2"
	grep -qsiE "^ *[0-9]+: [0-9a-f]+:$(printf %04x "$2") [0:]+ 0A " "/proc/$1/net/tcp"{,6}
}

# wait_for_port PID PORT: until PORT accepts TCP connections in PID's network namespace.
wait_for_port() {
	wait_until is_listening "$1" "$2"
}

has_cm_listener() {
	local enter=() directory report pid
	is_running "$1" || fail "process $1 ended before it listened"
	directory=$(grep -saz '^VERBENA_DIR=' "/proc/$1/environ" | tr -d '\0') || return 1
	# A hub answers only its own user, in its own network namespace.
	((EUID != 0)) || enter=(nsenter -t "$1" -n -S "$(stat -c %u "/proc/$1")")
	report=$("${enter[@]}" env "$directory" "$verbena" stat --json 2>/dev/null) || return 1
	report=${report//[[:space:]]/}
	for pid in $(family "$1"); do
		[[ ! $report =~ \"pid\":$pid,[^{}]*\"state\":\"listening\" ]] || return 0
	done
	return 1
}

# wait_for_cm_listener PID: until it, or a descendant, listens with librdmacm.
wait_for_cm_listener() {
	wait_until has_cm_listener "$1"
}

# wait_for_log NAME PATTERN: until a spawned process has printed it (mind stdio's buffering).
wait_for_log() {
	wait_until grep -qE -- "$2" "$tmp/$1.log"
}

hub_listens() {
	is_running "$1" || fail "the hub has ended"
	# The flag 0x10000 marks a listening socket.
	awk '$4 == "00010000" { print "socket:[" $7 "]" }' "/proc/$1/net/unix" |
		grep -Fx -f <(readlink "/proc/$1/fd/"*) >/dev/null
}

# start_hub NAME [PREFIX...]: a hub in the foreground, which outlasts its clients. Sets $pid.
start_hub() {
	spawn "$1" "${@:2}" "$verbena" hub
	wait_until hub_listens "$pid"
}

# counter NAME [PREFIX...]: prints a hardware counter.
counter() {
	"${@:2}" "$verbena" run -- cat "/sys/class/infiniband/verbena0/ports/1/hw_counters/$1"
}

# Users

# drop_root [FILE...]: prepares for `as-user COMMAND`. Copies the build and each FILE into
# $tmp/bin, since the checkout may be unreadable to that user; repoints $verbena; enters $tmp.
# shellcheck disable=SC2120 # the files are optional
drop_root() {
	mkdir -p "$tmp/bin"
	cp "$VB_BUILD/verbena" "$VB_BUILD/libverbena-preload.so" "$@" "$tmp/bin/"
	chmod -R a+rX "$tmp/bin"
	# shellcheck disable=SC2034 # for the caller
	verbena=$tmp/bin/verbena
	((EUID != 0)) || chown 65534:65534 "$tmp"
	cd "$tmp"
}

# Hosts

add_namespace() {
	ip netns add "$VB_NETNS-$1" || skip "cannot make a network namespace"
	at_exit "ip netns delete $VB_NETNS-$1"
	ip -n "$VB_NETNS-$1" link set lo up
}

link_is_up() {
	[[ $(ip -n "$VB_NETNS-$1" -brief link show eth0) == *' UP '* ]]
}

# make_hosts COUNT [MTU]: network namespaces with no way out. Host N has eth0 with 10.88.0.N and
# fd88::N. Two hosts share a veth pair; more hang on the bridge br0 of the host "switch", at portN.
# `on-host N COMMAND` runs there, with the host's own VERBENA_DIR and with VERBENA_NETDEV=eth0.
make_hosts() {
	local count=$1 mtu=${2:-9000} n switch=$VB_NETNS-switch
	need_root
	need ip
	for ((n = 1; n <= count; n++)); do add_namespace "$n"; done
	if ((count == 2)); then
		ip -n "$VB_NETNS-1" link add eth0 type veth peer eth0 netns "$VB_NETNS-2"
	else
		add_namespace switch
		ip -n "$switch" link add br0 up mtu "$mtu" type bridge mcast_snooping 0
		for ((n = 1; n <= count; n++)); do
			ip -n "$switch" link add "port$n" type veth peer eth0 netns "$VB_NETNS-$n"
			ip -n "$switch" link set "port$n" mtu "$mtu" master br0 up
		done
	fi
	for ((n = 1; n <= count; n++)); do
		ip -n "$VB_NETNS-$n" -batch - <<-END
			address add 10.88.0.$n/24 dev eth0
			address add fd88::$n/64 dev eth0 nodad
			link set eth0 mtu $mtu up
			route add 224.0.0.0/4 dev eth0
		END
	done
	for ((n = 1; n <= count; n++)); do wait_until link_is_up "$n"; done
}

# conda-forge

# Sets $conda to a prefix with conda-forge's newest rdma-core and UCX, made once and cached.
need_conda() {
	conda=${VB_CONDA:-${XDG_CACHE_HOME:-$HOME/.cache}/verbena/conda}
	mkdir -p "$(dirname "$conda")"
	(
		flock 3
		[[ ! -x $conda/bin/ucx_perftest ]] || exit 0
		need micromamba
		rm -rf "$conda"
		micromamba create -q -y -p "$conda" --override-channels -c conda-forge rdma-core ucx >&2 ||
			skip "micromamba cannot install rdma-core and ucx"
	) 3>"$conda.lock" || exit
}

clean_up() {
	local status=$? entry
	set +e
	if ((status != 0 && status != 77)); then
		for entry in "$tmp"/*.log; do
			[[ ! -s $entry ]] || tail -v -n 25 "$entry" >&2
			grep -s -m 3 -A 24 '^verbena: check: ' "$entry" >&2
		done
	fi
	for entry in "$tmp"/.spawned/*; do stop "${entry##*/}"; done
	for entry in "${exit_actions[@]}"; do eval "$entry"; done
	cd / && rm -rf "$tmp"
	exit "$status"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
