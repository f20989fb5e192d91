#!/usr/bin/env bash
# `verbena doctor` notices what is really refused, and says what it costs and how to mend it.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"
need jq prlimit taskset ss rping

# finds CHECK STATUS WORD...: with those words before the command.
finds() {
	local status=0
	"${@:3}" "$verbena" doctor --json >"$tmp/json" 2>"$tmp/doctor.log" || status=$?
	expect_json ".checks[] | select(.name == \"$1\") | .status == \"$2\""
	expect_json 'all(.checks[]; (.status == "ok") == (.cost == null and .mend == null))'
	expect_json "(.status == \"failed\") == ($status == 1)"
}

expect_match '^ok +device +verbena0 opens' "$verbena" doctor
expect_match '^Verbena works here' "$verbena" doctor --device iwarp
finds memfd ok
finds zero-copy ok
finds roce-port ok env VERBENA_ADDRESS="$loopback"
finds cross-process-copy limited "$VB_BUILD/tests/lib/refuse" cross-copy
finds stopping-threads ok
finds stopping-threads limited "$VB_BUILD/tests/lib/refuse" ptrace
finds io-uring limited "$VB_BUILD/tests/lib/refuse" io_uring
finds zero-copy limited prlimit --fsize=1000000000
finds zero-copy limited env VERBENA_ZERO_COPY=off
finds descriptors limited prlimit --nofile=256
finds processors limited taskset -c "$(process_field $$ 39)"
expect_match '^ +mend: .*ulimit -f' prlimit --fsize=1000000000 "$verbena" doctor

# Another runtime directory's hub holds the port.
port_is_bound() {
	[[ $(ss -Huln "src $loopback:4791") ]]
}
spawn listener "$verbena" run --dir "$tmp/other" --wire --address "$loopback" -- rping -s
wait_until port_is_bound
finds roce-port limited env VERBENA_ADDRESS="$loopback"
finds roce-port ok env VERBENA_ADDRESS="$loopback" VERBENA_DIR="$tmp/other"

mkdir -m 777 "$tmp/open"
finds runtime-directory failed env VERBENA_DIR="$tmp/open"
finds device failed env VERBENA_HUB=/bin/false VERBENA_DIR="$tmp/new"
cp "$verbena" "$tmp/alone"
verbena=$tmp/alone finds device failed
