#!/usr/bin/env bash
# A program builds with pkg-config against an installation that has been moved, and works.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need cmake pkg-config cc nm

cmake --install "$VB_BUILD/src/nvme" --prefix "$tmp/installed" >/dev/null
mv "$tmp/installed" "$tmp/moved"
PKG_CONFIG_PATH=$(dirname "$(find "$tmp/moved" -name verbena-nvme.pc)")
export PKG_CONFIG_PATH
libdir=$(pkg-config --variable=libdir verbena-nvme)
read -ra flags < <(pkg-config --cflags --libs verbena-nvme)
cc -std=c99 -Wall -Wextra -Werror -o "$tmp/example" "$root/tests/nvme/example.c" "${flags[@]}" \
	"-Wl,-rpath,$libdir"

diff <(nm -D --defined-only "$libdir/libverbena-nvme.so" | awk '{ print $3 }' | sort) \
	<(grep -oP '\bvb_nvme_\w+(?=\()' "$tmp/moved/include/verbena/nvme.h" | sort -u) ||
	fail "the library's exports are not the header's functions"

if ! compgen -G '/sys/class/infiniband/*' >/dev/null; then
	[[ $("$tmp/example" 127.0.0.1 hello 2>&1) == *"no RDMA device; start the program with"* ]] ||
		fail "without a device, it does not say how to get one"
fi

truncate -s 1M "$tmp/disk.img"
nvme=("$verbena" run -- "$verbena" nvme)
serve "$tmp/disk.img"
[[ $("$verbena" run -- "$tmp/example" 127.0.0.1 hello) == hello ]] || fail "it read something else"
[[ $(head -c 5 "$tmp/disk.img") == hello ]] || fail "the file lacks the write"
stop_target
