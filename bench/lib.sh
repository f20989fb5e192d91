# shellcheck shell=bash
# The benchmark harness, on top of tests/lib/lib.sh. A job is a shell line that prints one number.
# Jobs that are compared run in turn, ROUNDS times, and their medians are reported.
#
#   heading 'One host' Verbena UCX
#   compare 'write, 1 MiB' MiB/s '>= 0.85' 'perftest ib_write_bw -s 1048576' 'ucx bw ucp_put_bw ...'
#
# ROUNDS (default 5) sets the number of rounds; ONLY is a pattern that picks rows by their label.

# shellcheck source=../tests/lib/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../tests/lib/lib.sh"
need taskset awk

rounds=${ROUNDS:-5}
patience=120
mapfile -t cpus < <(awk '/^Cpus_allowed_list/ {
	for (i = 1; i <= split($2, ranges, ","); i++) {
		last = split(ranges[i], ends, "-")
		for (cpu = ends[1]; cpu <= ends[last]; cpu++) print cpu
	} }' /proc/self/status)
((${#cpus[@]} >= 2)) || skip "needs two processors"

# Where the two ends run, and the options that `verbena run` gets.
on_server=(taskset -c "${cpus[0]}")
on_client=(taskset -c "${cpus[1]}")
server_address=127.0.0.1
run_options=()

# between_hosts [MTU]: from now on the two ends run in two network namespaces.
between_hosts() {
	local host
	if [[ $server_address != 10.88.0.1 ]]; then
		make_hosts 2
		# For every TCP, iWARP's included. BBR would pace a veth to half its speed.
		for host in 1 2; do on-host "$host" sysctl -q net.ipv4.tcp_congestion_control=reno; done
		on_server=(on-host 1 "${on_server[@]}")
		on_client=(on-host 2 "${on_client[@]}")
		server_address=10.88.0.1
	fi
	on-host 1 ip link set eth0 mtu "${1:-9000}"
	on-host 2 ip link set eth0 mtu "${1:-9000}"
}

# Reporting

median() {
	sort -g | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

# measure JOB...: leaves each job's median in the array `medians`.
measure() {
	local jobs=("$@") samples=() round i figure
	for ((round = 0; round < rounds; round++)); do
		for i in "${!jobs[@]}"; do
			figure=$(eval "${jobs[i]}")
			[[ $figure =~ ^[0-9][0-9.e+-]*$ ]] || fail "'${jobs[i]}' gave '$figure', not a number"
			samples[i]+=$figure$'\n'
		done
	done
	medians=()
	for i in "${!jobs[@]}"; do medians[i]=$(printf %s "${samples[i]}" | median); done
}

# heading TITLE [OURS PEER]
heading() {
	printf '\n%-44s %10s %10s %-8s %7s  %s\n' "$1" "${2:-Verbena}" "${3:-Peer}" Unit Ratio Target
}

# row LABEL UNIT TARGET OURS [PEER]: TARGET is '>= N', '<= N' or '-'. It applies to the ratio, or
# without a peer to the figure itself.
row() {
	awk -v label="$1" -v unit="$2" -v target="$3" -v ours="$4" -v peer="${5:-}" '
	function show(x) { return x == "" ? "" : sprintf(x >= 1000 ? "%.0f" : "%.3g", x) }
	BEGIN {
		judged = peer == "" ? ours : ours / peer
		if (split(target, goal, " ") == 2) {
			met = goal[1] == ">=" ? judged >= goal[2] : judged <= goal[2]
			target = target (peer == "" ? "" : "x") (met ? "  met" : "  MISSED")
		}
		printf "%-44s %10s %10s %-8s %7s  %s\n", label, show(ours), show(peer), unit,
			peer == "" ? "" : sprintf("%.2fx", judged), target
	}'
}

wanted() {
	[[ $1 =~ ${ONLY:-.} ]]
}

# compare LABEL UNIT TARGET OUR_JOB [PEER_JOB]
compare() {
	wanted "$1" || return 0
	measure "${@:4}"
	row "$1" "$2" "$3" "${medians[@]}"
}

# Jobs

# run_client COMMAND...: runs the client of the server that was last spawned, and waits for both.
run_client() {
	local server=$pid
	timeout "$patience" "${on_client[@]}" "$@" >"$tmp/client.log" 2>&1 || fail "$* failed"
	finish "$server" || fail "the server of $* failed"
}

# perftest PROGRAM [ARG...]: median microseconds for *_lat, MiB/s for *_bw. With `column=5` in
# front, millions of messages a second.
perftest() {
	local port command
	port=$(free_port)
	command=("$verbena" run "${run_options[@]}" -- "$@" -F -p "$port")
	spawn server "${on_server[@]}" "${command[@]}"
	if [[ " $* " == *' -R '* ]]; then
		wait_for_cm_listener "$pid"
	else
		wait_for_port "$pid" "$port"
	fi
	run_client "${command[@]}" "$server_address"
	awk -v column="${column:-$([[ $1 == *_lat ]] && echo 5 || echo 4)}" \
		'$1 ~ /^[0-9]+$/ && NF >= 5 { figure = $column } END { print figure }' "$tmp/client.log"
}

# ucx TRANSPORTS TEST BYTES ITERATIONS: ucx_perftest, in the units and with the `column` of perftest.
ucx() {
	local port command
	port=$(free_port)
	command=(env "UCX_TLS=$1" ucx_perftest -p "$port")
	spawn server "${on_server[@]}" "${command[@]}"
	wait_for_port "$pid" "$port"
	run_client "${command[@]}" "$server_address" -t "$2" -s "$3" -n "$4" -w $(($4 / 10)) -f -v
	awk -F, -v test="$2" -v rate="${column:-}" '$1 + 0 > 0 {
		figure = rate ? $8 / 1e6 : test ~ /_lat$/ ? $2 : $6 } END { print figure + 0 }' \
		"$tmp/client.log"
}

# tcp_stream [SECONDS]: MiB/s of one iperf3 stream. 
tcp_stream() {
	local port
	port=$(free_port)
	spawn server "${on_server[@]}" iperf3 -s -1 -B "$server_address" -p "$port"
	wait_for_port "$pid" "$port"
	run_client iperf3 -c "$server_address" -p "$port" -t "${1:-1}" -C reno -J
	jq '.end.sum_received.bits_per_second / 8 / 1048576' "$tmp/client.log"
}
