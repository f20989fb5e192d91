#!/usr/bin/env bash
# The shape of src/: a layer cannot include a higher one, no files call each other in a cycle,
# protocol code does no I/O, and only the device names a transport.
# shellcheck source=../lib/lib.sh
source "$(dirname "$0")/../lib/lib.sh"
need jq nm tsort

# SOURCE DIRECTORY OBJECT COMMAND, for each file of src/, in its first target.
jq -r --arg src "$root/src/" '[.[] | select(.file | startswith($src))] | unique_by(.file)[] |
	[(.file | ltrimstr($src)), .directory, (.command | capture(" -o (?<o>[^ ]+)").o), .command] |
	join("\t")' "$VB_BUILD/compile_commands.json" >"$tmp/files"

# includes FILE HEADER: whether HEADER is found with the flags that FILE is compiled with.
includes() {
	local directory command
	IFS=$'\t' read -r _ directory _ command < <(grep "^$1"$'\t' "$tmp/files")
	(cd "$directory" && eval "${command%% -o *} -fsyntax-only -x c -" <<<"#include \"$2\"")
}

includes core/qp.c util/list.h || fail "core cannot include util"
for pair in core/qp.c:hub/protocol/client.h core/qp.c:ipc/ipc.h util/loop.c:core/qp.h \
	transport/shm/ring.c:device/device.h transport/shm/ring.c:transport/roce/proto/roce.h \
	transport/roce/proto/requester.c:transport/transport.h device/device.c:verbs/objects.h; do
	[[ -e $root/src/${pair#*:} ]] || fail "there is no ${pair#*:}"
	! includes "${pair%:*}" "${pair#*:}" 2>/dev/null || fail "${pair%:*} can include ${pair#*:}"
done

# FILE TYPE SYMBOL
while IFS=$'\t' read -r file directory object _; do
	(cd "$directory" && nm --target="$(objdump -f "$object" | awk '/file format/ { print $NF }')" \
		--extern-only --portability "$object" 2>/dev/null) |
		awk -v file="$file" '{ print file, $2, $1 }'
done <"$tmp/files" >"$tmp/symbols"

# CALLER CALLEE SYMBOL. Names without our prefix are libc's or libibverbs's, whoever defines them.
awk 'NR == FNR { if ($2 != "U" && $3 ~ /^vb_/) home[$3] = $1; next }
	$2 == "U" && $3 in home { print $1, home[$3], $3 }' "$tmp/symbols" "$tmp/symbols" >"$tmp/calls"
grep -q '^core/post.c core/sq.c ' "$tmp/calls" || fail "no calls were found"

cut -d ' ' -f 1,2 "$tmp/calls" | sort -u | tsort >/dev/null ||
	fail "these files call each other in a cycle"

io='open|openat|read|write|socket|send|sendto|sendmsg|sendmmsg|recv|recvmsg|recvmmsg|epoll_.*'
! grep -E "^(transport/[a-z]+/proto|cm|fabric)/[^ ]+ U ($io|clock_gettime|vb_now|vb_sleep)\$" \
	"$tmp/symbols" || fail "protocol code does I/O or reads a clock"

! grep -E '^(verbs|preload|device|memory|ipc|core)/[^ ]+ transport/[a-z]+/' "$tmp/calls" |
	grep -vE '^device/transports.c [^ ]+ vb_[a-z]+_ops$' || fail "a transport is named past its table"
