#!/usr/bin/env bash
# Runs the tests of librdmacm's behaviour, as an ordinary user: run.sh roce|ib|wire|conda [PATTERN]
# shellcheck source=tests/lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"

options=()
libraries=
address=127.0.0.1
case $1 in
roce) ;;
ib) options=(--device ib) ;;
wire) options=(--wire --address "$loopback") address=$loopback ;;
conda)
	need_conda
	libraries=$tmp/conda
	mkdir "$libraries"
	cp -L "$conda"/lib/lib{rdmacm.so.1,ibverbs.so.1,nl-3.so.200,nl-route-3.so.200} "$libraries"
	;;
*) fail "unknown way: $1" ;;
esac

# A cancelled thread leaves its frames poisoned, unless ASan keeps them off the real stack.
export ASAN_OPTIONS=detect_stack_use_after_return=1
drop_root "$VB_BUILD/tests/test_rdmacm"
as-user env LD_LIBRARY_PATH="$libraries" "$verbena" run "${options[@]}" -- \
	"$tmp/bin/test_rdmacm" "$address" "${@:2}"
