#!/usr/bin/env bash
# Programs work as in a strict container: not root, with their own PID namespace, a read-only root
# and no io_uring or cross-process copies.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"
need_root
need unshare mount rping jq
drop_root "$VB_BUILD/tests/lib/refuse" "$VB_BUILD/tests/cli/loopback_write" "$root/tests/tools/as-user"
install -d -o 65534 -m 700 volume

# Only /dev/shm and the volume can be written to, and the network is the host's.
cat >bin/sandbox <<-END
	#!/bin/sh -e
	[ \$\$ = 1 ] || exec unshare --mount --pid --fork --kill-child --mount-proc "\$0" "\$@"
	mount --bind $tmp/volume $tmp/volume
	mount -t tmpfs -o size=64m shm /dev/shm
	for folder in / /tmp /var/tmp; do
		! mountpoint -q \$folder || mount -o remount,bind,ro \$folder
	done
	exec $tmp/bin/as-user $tmp/bin/refuse cross-copy $tmp/bin/refuse io_uring "\$@"
END
chmod 755 bin/sandbox
unset VERBENA_DIR

! bin/sandbox touch /tmp/probe 2>/dev/null || fail "the sandbox can write to /tmp"
bin/sandbox "$verbena" doctor --json >"$tmp/json"
expect_json '[.checks[] | {(.name): .}] | add | .device.status == "ok" and
	."runtime-directory".detail == "/dev/shm/verbena-65534" and
	."cross-process-copy".status == "limited" and ."io-uring".status == "limited"'

# A default that is a link, or open to others, is passed over.
for trap in "ln -s $tmp/volume" 'mkdir -m 777'; do
	squatted=(bin/sandbox sh -c "$trap /dev/shm/verbena-65534 && exec \"\$@\"" sh)
	expect_refusal 1 'set VERBENA_DIR' "${squatted[@]}" env -u TMPDIR -u XDG_RUNTIME_DIR "$verbena" run true
	expect_match "in $tmp/volume/verbena-65534" "${squatted[@]}" env TMPDIR="$tmp/volume" "$verbena" stat
done

# The program is PID 1.
expect_output transferred bin/sandbox "$verbena" run -- bin/loopback_write
expect_output transferred bin/sandbox "$verbena" run --zero-copy off -- bin/loopback_write
expect_match 'RDMA READ' bin/sandbox "$verbena" demo
expect_match 'RDMA READ' bin/sandbox "$verbena" demo --wire --address "$loopback"

# Three containers share a volume: one for the hub, and one for each program.
export VERBENA_DIR=$tmp/volume/run
spawn hub bin/sandbox "$verbena" hub
wait_until compgen -G "$VERBENA_DIR/*.socket" >/dev/null
is_cm_listening() {
	[[ $(bin/sandbox "$verbena" stat) == *listening*":$1 "* ]]
}
rping_pair bin/sandbox "$verbena" run --
bin/sandbox "$verbena" stat --json >"$tmp/json"
expect_json '.devices[0].counters | .request_bytes >= 40000 and .shm_cross_copy_bytes == 0'

# Another user, even root, is kept out.
expect_refusal 1 'belongs to another user' "$verbena" run true
