#!/usr/bin/env bash
# run.sh TRANSPORT PROGRAM...: runs programs that use rig.h on one kind of device.
# shellcheck source=../lib/lib.sh
source "$(dirname "$0")/../lib/lib.sh"

case $1 in
shm) options=() ;;
wire) options=(--wire --address "$loopback") ;;
iwarp) options=(--device iwarp --address "$loopback") ;;
ib) options=(--device ib) ;;
*) fail "unknown transport $1" ;;
esac
VB_TMP_MEMORY=$(mktemp -d /dev/shm/verbena-test.XXXXXX)
VB_TMP_DISK=$(mktemp -d /var/tmp/verbena-test.XXXXXX)
at_exit "rm -rf $VB_TMP_MEMORY $VB_TMP_DISK"
export VB_TMP_MEMORY VB_TMP_DISK

for program in "${@:2}"; do
	"$verbena" run "${options[@]}" -- "$program"
done
