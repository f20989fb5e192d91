#!/usr/bin/env bash
# A function that takes a verbs object and that we do not export would reach the system's library
# and crash. So each public function of libibverbs, Debian's and the newest from conda-forge, must
# be ours under the same version, or be listed in not-exported.txt.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"

need nm pkg-config
need_conda

# Prints NAME@@VERSION for default versions, and NAME for what is unversioned.
functions() {
	nm -D --defined-only --with-symbol-versions "$1" |
		awk '$2 ~ /^[TWi]$/ && ($3 ~ /@@/ || $3 !~ /@/) { print $3 }' | sort -u
}

functions "$VB_BUILD/libverbena-preload.so" >"$tmp/ours"
sed -E '/^(#|$)/d' "$(dirname "$0")/not-exported.txt" | tr ' ' '\n' >"$tmp/excused"
for folder in "$(pkg-config --variable=libdir libibverbs)" "$conda/lib"; do
	count=0
	for symbol in $(functions "$folder/libibverbs.so.1" | grep -v PRIVATE); do
		count=$((count + 1))
		grep -qxF -e "$symbol" -e "${symbol%%@*}" "$tmp/ours" "$tmp/excused" ||
			echo "$symbol" >>"$tmp/missing"
	done
	((count > 50)) || fail "only $count functions in $folder/libibverbs.so.1"
	echo "$folder: $count public functions"
done
[[ ! -e $tmp/missing ]] || fail "not exported: $(sort -u "$tmp/missing" | xargs)"
