#!/usr/bin/env bash
# Programs built with sanitizers, or run under debuggers, work and are still checked.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"
need cc gdb valgrind strace setarch prlimit rping
program=$VB_BUILD/tests/cli/loopback_write

for sanitizer in address thread; do
	cc -g -fsanitize=$sanitizer "$root/tests/cli/loopback_write.c" -libverbs -o "$tmp/$sanitizer"
done
memcheck=(valgrind -q --error-exitcode=9 --leak-check=full --show-leak-kinds=definite
	--errors-for-leak-kinds=definite)

# works WORD...: in a new directory, so that the hub is started from under the tool.
works() {
	local dir
	dir=$(mktemp -dp "$tmp")
	expect_match '^transferred' "$verbena" run --dir "$dir" "${options[@]}" -- "$@"
	wait_until is_empty "$dir"
}

for way in '--zero-copy auto' '--zero-copy off' "--wire --address $loopback"; do
	read -ra options <<<"$way"
	works "$tmp/address"
	# Older sanitizers cannot cope with the randomness of newer kernels' address spaces.
	works setarch -R "$tmp/thread"
	works gdb -q -batch -return-child-result -ex 'set print thread-events off' \
		-ex 'break ibv_post_send' -ex run -ex delete -ex continue "$program"
	works strace -f -o "$tmp/calls" "$program"
	works "${memcheck[@]}" "$program"
done

# catches PATTERN WORD...
catches() {
	! "$verbena" run -- "${@:2}" overrun >"$tmp/caught" 2>&1 || fail "$2 missed an overrun"
	expect_match "$1" cat "$tmp/caught"
}
catches heap-buffer-overflow "$tmp/address"
catches 'Invalid read of size 1' "${memcheck[@]}" "$program"

# The tool outside, and the connection manager too.
expect_match '^transferred' gdb -q -batch -ex 'set print thread-events off' -ex run \
	--args "$verbena" run -- "$program"
rping_pair "$verbena" run -- valgrind -q --error-exitcode=9

# librdmacm leaves the device open at exit. A search for leaks that read the unused gigabytes of the
# queues would take far longer than this limit on processor time.
rping_pair prlimit --cpu=8 "$verbena" run -- "${memcheck[@]}"
