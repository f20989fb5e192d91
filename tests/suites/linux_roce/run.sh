#!/usr/bin/env bash
# Boots Linux with rxe, and runs checks.sh beside it: run.sh [PATTERN]
# shellcheck source=tests/lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"

need_linux_peer
need nft dumpcap tshark rping ib_write_bw ibv_rc_pingpong
linux-peer "$root/tests/suites/linux_roce/checks.sh" "$@"
