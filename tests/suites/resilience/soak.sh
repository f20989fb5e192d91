#!/usr/bin/env bash
# soak.sh [SECONDS [SEED]]: mixed programs on one host under random kills, pauses and faults.
#
# Stock programs and NVMe hosts come and go over shared memory and the wire, checking their data,
# beside a hub and an NVMe target that stay. Meanwhile the `kills` suite runs for the same time.
# It fails on a hang, a crash, a wrong byte, or growing memory or descriptors.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"

duration=${1:-1800} seed=${2:-1}
need rping ibv_rc_pingpong rstream ib_write_bw
choose_way mapped "$VB_BUILD/tests/suites/resilience/resilience"
address=$loopback
export VERBENA_ADDRESS=$address
RANDOM=$seed

pick() {
	picked=${*:RANDOM % $# + 1:1}
}

# Jobs. Each starts a server and a client; `finite` ones end by themselves.

start_client() {
	spawn client "${client[@]}" "$verbena" run -- "$@"
	client_pid=$pid
}

ping() {
	local options=(-a "$address" -p "$port" -V -S $((100 + RANDOM)))
	[[ $length == endless ]] || options+=(-C 200)
	serve cm rping -s "${options[@]}"
	start_client rping -c "${options[@]}"
}

pingpong() {
	local command=(ibv_rc_pingpong -p "$port" -g 0 -c -e -s $((1 + RANDOM)) -n 300)
	[[ $length == finite ]] || command+=(-n 100000000)
	serve tcp "${command[@]}"
	start_client "${command[@]}" "$address"
}

stream() {
	local options=(-p "$port" -T verify -T blocking -S $((1 + RANDOM)) -C 10 -I 10)
	[[ $length == finite ]] || options+=(-I 100000000)
	serve cm rstream -b "$address" "${options[@]}"
	start_client rstream -s "$address" "${options[@]}"
}

bandwidth() {
	local command
	pick write read send
	command=("ib_${picked}_bw" -F -N -p "$port" -s $((1 + RANDOM)) -q 2 -n 500)
	[[ $length == finite ]] || command+=(-n 100000000)
	serve tcp "${command[@]}"
	start_client "${command[@]}" "$address"
}

storage() {
	local time=300ms
	[[ $length == finite ]] || time=1000s
	server_pid=
	start_client "$verbena" nvme perf "$address" --rw randwrite --verify --depth 8 --time "$time"
}

# Disturbances

fault() {
	"${server[@]}" "$verbena" fault "$@" >/dev/null
}

pause_a_moment() {
	sleep "0.$(printf %03d $((RANDOM % 150)))"
}

# lost_last_ack FAILED OTHER: the pingpongs have no goodbye. If the ACK for one end's last SEND is
# lost, the other has received everything and gone, and as on hardware the retries run out.
lost_last_ack() {
	[[ $job == pingpong && $trouble == @(loss|corrupt)* ]] &&
		grep -q 'retry counter exceeded' "$tmp/$1.log" && grep -q ' iters in ' "$tmp/$2.log"
}

# A job must come through these.
mild() {
	pick none pause 'loss 1%' 'reorder 2%' 'duplicate 2%' 'corrupt 1%' 'cut spine0' 'jitter 200us'
	trouble=$picked length=finite
	echo "$trouble" >>"$tmp/job.log"
	# shellcheck disable=SC2086 # a fault is several words
	[[ $trouble == @(none|pause) ]] || fault $trouble
	"$job"
	if [[ $trouble == pause ]]; then
		pick "$client_pid" ${server_pid:+"$server_pid"}
		kill -STOP "$picked" 2>/dev/null || true
		sleep 0.1
		kill -CONT "$picked" 2>/dev/null || true
	fi
	finish "$client_pid" || lost_last_ack client server || fail "the client failed"
	[[ -z $server_pid ]] || finish "$server_pid" || lost_last_ack server client ||
		fail "the server failed"
	fault clear
}

# After these a program may fail, or wait for ever as it would on hardware, but not crash.
harsh() {
	local end status
	pick kill kill qp-error
	trouble=$picked length=endless
	echo "$trouble" >>"$tmp/job.log"
	"$job"
	pause_a_moment
	pick "$client_pid" ${server_pid:+"$server_pid"}
	if [[ $trouble == kill ]]; then stop "$picked"; else fault qp-error all --pid "$picked"; fi
	pause_a_moment
	for end in "$client_pid" $server_pid; do
		if [[ -e $tmp/.spawned/$end ]] && has_ended "$end"; then
			finish "$end" && status=0 || status=$?
			[[ $status != @(132|134|135|136|139) ]] || fail "a program crashed with $status"
		fi
		stop "$end"
	done
	fault clear
}

one_job() {
	local server=("${server[@]}") client=("${client[@]}")
	pick VERBENA_ZERO_COPY=auto VERBENA_ZERO_COPY=off VERBENA_WIRE=1 VERBENA_WIRE=1
	setting=$picked server+=("$picked") client+=("$picked")
	pick ping pingpong stream bandwidth storage
	job=$picked port=$(free_port)
	pick mild harsh
	echo "job $jobs: $job, $picked, $setting" >>"$tmp/job.log"
	"$picked"
	! grep -qiE 'mismatch|invalid data|verification failed|miscompare' "$tmp"/{client,server}.log ||
		fail "a wrong byte"
	is_running "$hub" || fail "the hub has ended"
	is_running "$target" || fail "the NVMe target has ended"
}

# What stays

# UDP sockets are counted apart, since they are kept for reuse and so grow up to a limit: 128 to send
# from, and one to receive on or, in the hub, one for each slot.
declare -A most_udp_sockets=([hub]=$((128 + 255)) [target]=$((128 + 1)))

udp_sockets() {
	awk '{ print "socket:[" $10 "]" }' "/proc/$1/net/udp"* |
		grep -cFx -f <(readlink "/proc/$1/fd/"*) || true
}

descriptors() {
	local open=("/proc/$1/fd/"*)
	echo $((${#open[@]} - $(udp_sockets "$1")))
}

kibibytes() {
	awk '/^RssAnon/ { print $2 }' "/proc/$1/status"
}

# is_flat hub|target DESCRIPTORS KIB
is_flat() {
	local open memory udp
	open=$(descriptors "${!1}") memory=$(kibibytes "${!1}") udp=$(udp_sockets "${!1}")
	echo "mixed jobs' $1 descriptors $2 to $open, KiB $3 to $memory, UDP sockets $udp" >"$tmp/usage.log"
	((open <= $2 + 8 && memory <= $3 + 8192 && udp <= most_udp_sockets[$1]))
}

start_hub hub "${server[@]}"
hub=$pid
as-user truncate -s 16M disk
spawn target "${server[@]}" "$verbena" run -- "$verbena" nvme serve disk --listen "$address:4420" \
	--allow-any-host
target=$pid
wait_for_cm_listener "$target"
touch "$tmp/server.log"

start_hub kills-hub "${server[@]}" "VERBENA_DIR=$tmp/kills"
spawn kills "${server[@]}" "VERBENA_DIR=$tmp/kills" "VB_HUB_PID=$pid" "VB_SECONDS=$duration" \
	"VB_SEED=$seed" VB_KILLS=100 VERBENA_LOG=off \
	nice "$verbena" run -- bin/resilience 'kills/*'
kills=$pid

# The baseline is taken once every transport has been used, a quarter of the way through.
declare -A baseline=()
started=$SECONDS
for ((jobs = 0; SECONDS - started < duration || jobs < 20; jobs++)); do
	one_job
	if ((!${#baseline[@]} && jobs >= 10 && SECONDS - started >= duration / 4)); then
		for name in hub target; do
			baseline[$name]="$(descriptors "${!name}") $(kibibytes "${!name}")"
		done
	fi
done

finish "$kills" || fail "the kills suite failed"
echo "$jobs jobs in $((SECONDS - started)) s, seed $seed"
sed -n 's/^figure: //p' "$tmp/kills.log"
for name in hub target; do
	read -r open memory <<<"${baseline[$name]}"
	wait_until is_flat "$name" "$open" "$memory"
	cat "$tmp/usage.log"
done
