#!/usr/bin/env bash
# yama.sh [PATTERN]: zero copy under Debian's own kernel, with what most test machines lack: Yama
# set as on Ubuntu, and huge pages.
# shellcheck source=../lib/lib.sh
source "$(dirname "$0")/../lib/lib.sh"

if [[ ! ${PEER_DIR:-} ]]; then
	need_linux_peer
	LINUX_PEER_CPUS=2 linux-peer "$0" "$@"
	exit
fi

cases='@(threads/*|moving/every_operation*|forks/*|alone/huge_pages*)'

# The guest's /tmp is read-only, and may hold the source and the build.
cat >"$PEER_DIR/inside" <<-END
	set -e
	sysctl -q kernel.yama.ptrace_scope=1 vm.nr_hugepages=8
	mkdir /run/source /run/build
	mount --bind '$root' /run/source
	mount --bind '$VB_BUILD' /run/build
	for folder in /tmp /var/tmp; do mount -t tmpfs tmpfs \$folder; done
	VB_BUILD=/run/build /run/source/tests/memory/run.sh '${1:-$cases}'
END
guest "unshare --mount bash $PEER_DIR/inside" || fail "a case failed in the guest"
