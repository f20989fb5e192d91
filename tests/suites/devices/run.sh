#!/usr/bin/env bash
# several.c, on two loopback devices and as an ordinary user: run.sh roce|wire|ib|iwarp [PATTERN]
# shellcheck source=tests/lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"

options=(--devices 2 --address "$loopback")
case $1 in
wire) options+=(--wire) ;;
*) options+=(--device "$1") ;;
esac
IFS=. read -r _ rail rest <<<"$loopback"

drop_root "$VB_BUILD/tests/test_devices"
as-user env "PATH=$tmp/bin:$PATH" "$verbena" run "${options[@]}" -- \
	test_devices "$loopback" "127.$((rail + 1)).$rest" "${@:2}"
