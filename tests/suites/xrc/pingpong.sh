#!/usr/bin/env bash
# pingpong.sh WAY: Debian's ibv_xsrq_pingpong.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"
need ibv_xsrq_pingpong
choose_way "$1"

# It names its domain by a fixed path, and leaves that file behind.
[[ -e /tmp/xrc_domain ]] || at_exit 'rm -f /tmp/xrc_domain'
as-user test ! -e /tmp/xrc_domain -o -r /tmp/xrc_domain || skip "/tmp/xrc_domain is another user's"
port=$(free_port)
serve tcp ibv_xsrq_pingpong -g 0 -p "$port" -n 100
connect ibv_xsrq_pingpong -g 0 -p "$port" -n 100 "$address"
printed client success
