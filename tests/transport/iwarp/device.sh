#!/usr/bin/env bash
# Runs the program given, which is device.c, on an iWARP device of its own.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"

"$verbena" run --device iwarp --address "$loopback" --mpa-crc off -- "$1"
