#!/usr/bin/env bash
# Linux's rxe, in QEMU, reads from us over a slow link: small socket buffers beside large ones.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=../tests/suites/faults/linux.sh
source "$root/tests/suites/faults/linux.sh"

if [[ ! ${PEER_DIR:-} ]]; then
	need_linux_peer
	need tc ib_read_bw
	linux-peer "$0"
	exit
fi

rounds=${ROUNDS:-3}
slow_the_link
heading 'Linux reads over 50 Mb/s' Small Large
compare 'read, 4 MiB, 212,992-byte buffers' MiB/s '>= 0.8' 'read_speed buffers' 'read_speed nothing'
