#!/usr/bin/env bash
# The library gets under programs that load libibverbs themselves, or that run under tight limits.
# shellcheck source=../lib/ways.sh
source "$(dirname "$0")/../lib/ways.sh"
need ibv_rc_pingpong prlimit

mkdir -m 700 "$VERBENA_DIR"
"$verbena" run -- "$VB_BUILD/tests/preload/loading"
rm -r "$VERBENA_DIR"

choose_way mapped
for limit in --as=500000000 --fsize=8000000; do
	port=$(free_port)
	serve tcp prlimit "$limit" ibv_rc_pingpong -g 0 -p "$port" -n 100 -c
	connect prlimit "$limit" ibv_rc_pingpong -g 0 -p "$port" -n 100 -c "$address"
	printed client '100 iters'
done
