# shellcheck shell=bash
# What the tests of the wire's sockets share.

# shellcheck source=../../../lib/ways.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../../lib/ways.sh"
need ibv_rc_pingpong ib_write_bw ss

# shellcheck disable=SC2034 # for the caller
programs=("$VB_BUILD"/tests/transport/roce/{lesser_kernel.so,wire_suite,incast})
# shellcheck disable=SC2034
lesser=(env "LD_PRELOAD=$tmp/bin/lesser_kernel.so")

# pair COMMAND...: runs a program that takes -p PORT as server and as client.
pair() {
	serve tcp "$@" -p "$port"
	connect "$@" -p "$port" "$address"
}

# keep_hub PREFIX...: a device that outlasts its programs, so that its counters can be read.
keep_hub() {
	spawn "hub$port" "$@" "$verbena" run -- stdbuf -oL ibv_asyncwatch
	wait_for_log "hub$port" 'async event FD'
}

# counter NAME PREFIX...
counter() {
	"${@:2}" "$verbena" run -- cat "/sys/class/infiniband/verbena0/ports/1/hw_counters/$1"
}

# refused PATTERN COMMAND...: the client fails, and says this.
refused() {
	spawn client "${client[@]}" "$verbena" run -- "${@:2}"
	! finish "$pid" || fail "the client did not fail"
	printed client "$1"
	stop "$server_pid"
}
