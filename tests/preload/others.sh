#!/usr/bin/env bash
# Other preloaded libraries: their order, their absence, and that Verbena's own calls pass them by.
# shellcheck source=../lib/ways.sh
source "$(dirname "$0")/../lib/ways.sh"
need nm rping

# order [OPTION...]: the names in LD_PRELOAD.
order() {
	"$verbena" run "$@" -- printenv LD_PRELOAD | sed 's|[^:]*/||g; s|lib||g; s|\.so[.0-9]*||g'
}

# gives EXPECTED COMMAND...
gives() {
	local output
	output=$("${@:2}")
	[[ $output == "$1" ]] || fail "'${*:2}' gave '$output', not '$1'"
}

# refuses PATTERN OPTION...
refuses() {
	! "$verbena" run "${@:2}" -- true 2>"$tmp/refusal.log" || fail "'${*:2}' was accepted"
	printed refusal "$1"
}

keeps_the_order() {
	local all=m:z:verbena-rsockets:rspreload:verbena-preload
	gives m:z:verbena-preload order --preload libm.so.6 --preload libz.so.1
	LD_PRELOAD=libm.so.6 gives "$all" order --rsockets --preload libz.so.1
	gives "$all" order --rsockets --preload libm.so.6 -- "$verbena" run --preload libz.so.1
}

takes_the_librspreload_that_is_named() {
	cp "$("$verbena" env --plain --rsockets | grep -o '/[^:]*/librspreload.so')" "$tmp/"
	"$verbena" env --rsockets --preload "$tmp/librspreload.so" >"$tmp/env.log"
	printed env "LD_PRELOAD='[^:]*-rsockets.so:$tmp/librspreload.so:[^:]*-preload.so'"
}

names_the_package_of_librspreload() {
	mkdir "$tmp/bare"
	cp "$(ldd "$verbena" | awk '/librdmacm/ { print $3 }')" "$tmp/bare/"
	LD_LIBRARY_PATH=$tmp/bare refuses "$tmp/bare/rsocket/librspreload.so.*librdmacm1" --rsockets
}

finds_a_library_from_any_folder() {
	mkdir "$tmp/my libraries"
	cp "$VB_BUILD/tests/preload/private/libneighbour.so" "$tmp/my libraries/"
	(cd "$tmp" && "$verbena" run --preload 'my libraries/libneighbour.so' -- \
		sh -c 'cd / && grep -q "my libraries/libneighbour" /proc/self/maps')
}

refuses_what_cannot_be_loaded() {
	refuses 'cannot preload /no/such.so: No such file' --preload /no/such.so
	refuses 'cannot preload libnosuch.so' --preload libnosuch.so
	refuses 'cannot preload .*ELF' --preload "$0"
}

# All that librspreload could catch, and the like.
imports_no_socket_or_file_call() {
	local calls='socket|bind|listen|accept4?|connect|shutdown|[gs]etsock.*|getpeername|send.*|recv.*'
	calls+='|p?(read|write)v?2?(64)?|p?(poll|select)|epoll_.*|close|dup[23]?|fcntl(64)?|ioctl'
	! nm -Du "$VB_BUILD/libverbena-preload.so" "$verbena" | grep -E " (__)?($calls)(_chk)?@" ||
		fail "add these to the list in src/preload/CMakeLists.txt"
}

passes_a_library_by() {
	choose_way "$1" "$VB_BUILD/tests/preload/libtripwire.so"
	export VERBENA_PRELOAD=$tmp/bin/libtripwire.so VERBENA_DIR=$tmp/run-$1
	spawn hub "${server[@]}" "$verbena" run -- "$verbena" hub
	hub=$pid
	wait_until hub_listens "$hub"
	serve cm rping -s -V -C 5 -a "$address" -p "$port"
	connect rping -c -V -C 5 -a "$address" -p "$port"
	stop "$hub"
}

check keeps_the_order
check takes_the_librspreload_that_is_named
check names_the_package_of_librspreload
check finds_a_library_from_any_folder
check refuses_what_cannot_be_loaded
check imports_no_socket_or_file_call
for kind in mapped wire iwarp; do check passes_a_library_by "$kind"; done
