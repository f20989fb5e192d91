#!/usr/bin/env bash
# surface.sh FAULT_FILE...: all that a program or a script can rely on in the build $VB_BUILD, one
# fact a line, and what that build makes of the fault files.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
cd "$tmp"

# members NAME COMMAND...: the path and type of each value in the JSON that it prints.
members() {
	"${@:2}" | jq -r --arg name "$1" 'paths(type | IN("number", "string", "boolean")) as $path | "json \($name) " +
		($path | map(if type == "number" then "[]" else . end) | join(".")) +
		" \(getpath($path) | type)"'
}

subcommands() {
	"$verbena" "$@" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p'
}

options() {
	echo "command $*"
	"$verbena" "$@" --help | grep -oE -- '--[a-z][a-z-]+' | sed "s/^/option $* /"
}

for command in $(subcommands); do options "$command"; done
for command in $(subcommands nvme); do options nvme "$command"; done

for library in "$VB_BUILD"/{libverbena-preload.so,src/nvme/libverbena-nvme.so.0}; do
	nm -D --defined-only --with-symbol-versions "$library" |
		awk -v name="${library##*/}" '$2 != "A" { print "symbol", name, $3 }'
done

"$verbena" env --plain --device roce --address "$loopback" --wire --zero-copy off --mpa 2 \
	--mpa-crc off --recovery strict --ack-timeout 262ms --faults "$1" --capture packets.pcapng |
	sed -n 's/^\(VERBENA_[A-Z_]*\)=.*/variable \1/p'

for file; do
	"$verbena" fault check "$file" | sed "s|^|fault-file ${file##*/} |"
done

members demo "$verbena" demo --json
members doctor "$verbena" doctor --json
members lab "$verbena" lab fibre-cut --sim --cuts 4 --depth 1 --json

has_traffic() {
	"$verbena" stat --json | jq -e '[.devices[].processes[].qps[] | select(.requests > 8)][1]'
} >/dev/null

export VERBENA_ADDRESS=$loopback
port=7174
for way in ZERO_COPY=auto ZERO_COPY=off WIRE=1; do
	port=$((port + 1))
	run=(env "VERBENA_$way" "$verbena" run --)
	spawn server "${run[@]}" rping -s -S 20000 -p $port
	server=$pid
	wait_for_cm_listener "$server"
	spawn client "${run[@]}" rping -c -S 20000 -a "$loopback" -p $port
	wait_until has_traffic
	members stat "$verbena" stat --json
	members top "$verbena" top --json --count 1 --interval 20ms
	"$verbena" stat --prometheus | sed -n 's/^# TYPE/metric/p'
	"${run[@]}" sh -c 'cd /sys/class/infiniband/verbena0 && ls -d * ports/1/* ports/1/*counters/*' |
		sed 's/^/sysfs /'
	[[ $way != WIRE=1 ]] || members fault "$verbena" fault delay 1us --json
	stop "$pid"
	stop "$server"
done

truncate -s 1M disk.img
spawn target "$verbena" nvme serve disk.img --listen "$loopback" --allow-any-host
wait_for_log target '^Serving'
members nvme-discover "$verbena" nvme discover "$loopback" --json
members nvme-identify "$verbena" nvme identify "$loopback" --json
members nvme-perf "$verbena" nvme perf "$loopback" --time 20ms --json
