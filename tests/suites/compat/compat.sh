#!/usr/bin/env bash
# Both promises, against the release d75fe59: what it offered is still offered, what was stored with
# it opens whole, and the two builds talk to each other. A shallow clone lacks that commit, so its
# source is kept here, as made by
#
#   git archive d75fe59 CMakeLists.txt cmake src examples/faults | xz -9e
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"
need cmake jq nm rping

here=$(realpath "$(dirname "$0")")
release=$VB_BUILD/d75fe59
old=$release/build/verbena

build_release() {
	mkdir -p "$release"
	(cd "$release" && cmake -E tar xf "$here/d75fe59.tar.xz")
	rm -f "$release/cmake/Install.cmake"
	cmake -S "$release" -B "$release/build" -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-w &&
		cmake --build "$release/build" --parallel "$(nproc)"
} >"$tmp/build.log" 2>&1

interface_is_kept() {
	local files=("$release"/examples/faults/*.yaml) kind
	VB_BUILD=$release/build "$here/surface.sh" "${files[@]}" | sort -u >"$tmp/then"
	"$here/surface.sh" "${files[@]}" | sort -u >"$tmp/now"
	for kind in command option symbol variable fault-file json metric sysfs; do
		grep -q "^$kind " "$tmp/then" || fail "nothing of the kind '$kind' was found"
	done
	! comm -23 "$tmp/then" "$tmp/now" | grep . || fail "the release had these"
}

# serve_disk COMMAND: sets $target.
serve_disk() {
	spawn target "$1" nvme serve "$tmp/disk.img" --listen "$loopback" --allow-any-host
	target=$pid
	wait_for_log target '^Serving'
}

identity() {
	"$1" nvme identify "$loopback" --json |
		jq -cS '[(.. | objects | to_entries[] |
			select(.key | test("nqn|uuid|nguid|serial|^blocks$|^block_size$")))] | sort'
}

disk_keeps_its_bytes_and_identity() {
	local before target
	local -x VERBENA_ADDRESS=$loopback VERBENA_DIR=$tmp/old
	truncate -s 4M "$tmp/disk.img"
	head -c 4M /dev/urandom >"$tmp/image"
	serve_disk "$old"
	"$old" nvme write "$loopback" "$tmp/image" >/dev/null
	before=$(identity "$old")
	[[ $before == *uuid*-*-* ]] || fail "no UUID in $before"
	stop "$target"

	VERBENA_DIR=$tmp/new
	serve_disk "$verbena"
	identity "$verbena" | jq -e --argjson old "$before" '$old - . == []' >/dev/null ||
		fail "the identity was $before, and is $(identity "$verbena")"
	"$verbena" nvme read "$loopback" "$tmp/copy" >/dev/null
	cmp "$tmp/image" "$tmp/copy"
	stop "$target"
}

# builds_ping KIND SERVER CLIENT: `old` or `verbena` for each, as two hosts on loopback.
builds_ping() {
	local there=127.251.$((port % 256)).$(($$ & 127)) ours=127.252.$((port % 256)).$(($$ & 127))
	local ping=(rping -V -C 200 -S 30000 -a "$there" -p "$port") server_pid
	local -x VERBENA_DEVICE=$1
	VERBENA_DIR=$tmp/$2 spawn server "${!2}" run --netdev lo --address "$there" \
		${lossy:+--faults "$tmp/$2.yaml"} -- "${ping[@]}" -s
	server_pid=$pid
	VERBENA_DIR=$tmp/$2 verbena=${!2} wait_for_cm_listener "$server_pid"
	VERBENA_DIR=$tmp/$3 spawn client "${!3}" run --netdev lo --address "$ours" \
		${lossy:+--faults "$tmp/$3.yaml"} -- "${ping[@]}" -c -v
	finish "$pid" || fail "the client failed"
	finish "$server_pid" || fail "the server failed"
	printed client 'rdma-ping-199:'
}

# The release goes back N, and this build repeats only what is missing. Each has a fabric of its own.
builds_recover() {
	printf 'inbound: off\nevents: [{loss: 1%%}, {reorder: 1%%}]\n' | tee "$tmp/old.yaml" >"$tmp/verbena.yaml"
	lossy=yes builds_ping roce "$@"
}

[[ -x $old && -e $release/build/libverbena-preload.so ]] || build_release || fail "cannot build the release"
check interface_is_kept
check disk_keeps_its_bytes_and_identity
for kind in roce iwarp; do
	check builds_ping "$kind" old verbena
	check builds_ping "$kind" verbena old
done
check builds_recover old verbena
check builds_recover verbena old
