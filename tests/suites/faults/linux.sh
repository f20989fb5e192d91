# shellcheck shell=bash
# Linux as a client, inside linux-peer. Source it after tests/lib/lib.sh.
# shellcheck disable=SC2154 # the variables of tests/lib/lib.sh

# linux_is_client COMMAND...: a program that takes -p PORT. Ours runs behind $server, at $address.
linux_is_client() {
	port=$(free_port)
	spawn server "${server[@]}" "$@" -p "$port"
	wait_for_port "$pid" "$port"
	guest "timeout 90 $* -p $port $address" >"$tmp/linux.log" 2>&1 || fail "Linux's $1"
	finish "$pid" || fail "our $1"
}

# read_speed LACK: the MiB/s at which Linux reads 4 MiB five times from us. rxe does not split a READ.
read_speed() {
	local server=(env "LD_PRELOAD=$VB_BUILD/tests/transport/roce/lesser_kernel.so" "VB_LESSER=$1"
		"$verbena" run --netdev wire0 --) address=10.77.0.1
	linux_is_client ib_read_bw -F -s 4194304 -n 5 -t 1 -x 1 -u 20
	awk '$1 == 4194304 { print $4 }' "$tmp/linux.log"
}

# No faster than an emulated guest takes packets.
slow_the_link() {
	tc qdisc add dev wire0 root tbf rate 50mbit burst 64k limit 16m
}
