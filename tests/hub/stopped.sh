#!/usr/bin/env bash
# A hub that does not answer gives an error after ten seconds, and serves again once it runs.
# shellcheck source=../cli/checks.sh
source "$(dirname "$0")/../cli/checks.sh"
need ibv_devinfo

spawn hub "$verbena" hub
hub=$pid
wait_until compgen -G "$VERBENA_DIR/*.socket" >/dev/null
expect_match PORT_ACTIVE "$verbena" run ibv_devinfo

kill -STOP "$hub"
spawn stat "$verbena" stat
stat=$pid
spawn program "$verbena" run ibv_devinfo
! patience=100 finish "$pid" || fail "ibv_devinfo succeeded without a hub"
! finish "$stat" || fail "stat succeeded without a hub"
expect_match 'the hub has not answered' cat "$tmp/program.log"
expect_match 'the hub has not answered' cat "$tmp/stat.log"

kill -CONT "$hub"
expect_match PORT_ACTIVE "$verbena" run ibv_devinfo
