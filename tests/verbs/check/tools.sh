#!/usr/bin/env bash
# With --check, ASan and Valgrind name the line that touches a buffer which is the device's.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
need cc valgrind
cd "$tmp"

source=$root/tests/verbs/check/hasty.c
line=$(grep -n 'seen = .*mr->addr' "$source" | cut -d : -f 1)
cc -g -fsanitize=address -o with-asan "$source" -libverbs
cc -gdwarf-4 -o plain "$source" -libverbs

# names_the_line COMPLAINT COMMAND...
names_the_line() {
	"$verbena" run -- "${@:2}" peek >tool.log 2>&1 || fail "$2 complains without --check"
	"$verbena" run --check -- "${@:2}" fetch >tool.log 2>&1 || fail "$2 complains of the twin"
	! "$verbena" run --check -- "${@:2}" peek >tool.log 2>&1 || fail "$2 saw nothing"
	grep -A 3 "$1" tool.log | grep -q "hasty.c:$line" || fail "$2 did not name line $line"
}

names_the_line use-after-poison ./with-asan
names_the_line 'Invalid read' valgrind -q --error-exitcode=9 ./plain
