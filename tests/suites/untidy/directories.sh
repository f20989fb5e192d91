#!/usr/bin/env bash
# The runtime directory is cleaned away, full, read-only, far down, or relative.
# shellcheck disable=SC2016 # the inner shells expand their own variables
# shellcheck source=../../cli/checks.sh
source "$(dirname "$0")/../../cli/checks.sh"
need rping unshare
steps=("$VB_BUILD/tests/suites/untidy/untidy_steps" list files chdir open transfer listen files)
cd "$tmp"

# survives CLEANING [OPTION...]: a client still finds a server that began to listen before it.
survives() {
	local port
	port=$(free_port)
	spawn server "$verbena" run "${@:2}" -- rping -s -V -C 5 -p "$port"
	wait_until is_cm_listening "$port"
	eval "$1"
	expect_match listening "$verbena" stat
	eval "$1"
	timeout 60 "$verbena" run "${@:2}" -- rping -c -V -C 5 -a "${address:-127.0.0.1}" -p "$port" 2>client.log ||
		fail "the client failed after: $1"
	finish "$pid" || fail "the server failed after: $1"
	expect_output 'done' "$verbena" run "${@:2}" -- "${steps[@]}"
	wait_until is_empty "$VERBENA_DIR"
}
survives 'rm -r "$VERBENA_DIR"'
survives 'rm "$VERBENA_DIR"/*.socket'
survives 'rm -f "$VERBENA_DIR"/*.lock'
address=$loopback survives 'rm -r "$VERBENA_DIR"/*' --wire --address "$loopback"
expect_output 'done' "$verbena" run --require-rdma -- sh -c 'rm -r "$VERBENA_DIR"; "$@"' - "${steps[@]}"

expect_output 'done' "$verbena" run --dir relative -- "${steps[@]}"
expect_output 'done' "$verbena" run --dir relative -- env -C / "${steps[@]}"
expect_output 'done' "$verbena" run -- env VERBENA_DIR=relative "${steps[@]}"

# deep BYTES: a path of about that length.
deep() {
	printf "$tmp%s" "$(printf '/%099d' $(seq $(($1 / 100))))"
}
expect_output 'done' "$verbena" run --dir "$(deep 3800)" -- "${steps[@]}"
expect_refusal 1 'runtime directory: File name too long' "$verbena" run --dir "$(deep 4000)" -- "${steps[@]}"
expect_refusal 1 'VERBENA_DIR: File name too long' "$verbena" run --dir "$(deep 5000)" -- true

# on_volume OPTIONS PREPARATION COMMAND...: with a file system of its own for the runtime directory.
on_volume() {
	timeout 60 unshare --user --map-root-user --mount sh -ec \
		"mount -t tmpfs -o mode=700,$1 volume volume; $2; exec \"\$@\"" - "$verbena" run --dir volume -- "${@:3}"
}
mkdir volume
unshare --user --map-root-user --mount true || skip "user namespaces are refused"
expect_refusal 1 'volume.*Read-only file system' on_volume ro : "${steps[@]}"
expect_refusal 1 'volume.*No space left' on_volume nr_inodes=1 : "${steps[@]}"
expect_refusal 1 'volume.*No space left' on_volume nr_inodes=2 : "${steps[@]}"
fill='head -c 4096 /dev/zero >volume/filler'
expect_refusal 1 'volume.*No space left' on_volume size=4k "$fill" "${steps[@]}"
expect_output 'done' on_volume size=4k "$fill" "${steps[0]}" list open transfer listen
