# shellcheck shell=bash
# What the tests of persistent memory share.
# shellcheck source=../../lib/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../lib/lib.sh"

# Sets $file to a fresh one on a disk, where pages can be dirty or clean.
new_file() {
	[[ $(stat -f -c %T /var/tmp) != tmpfs ]] || skip "/var/tmp is not on a disk"
	file=$(mktemp /var/tmp/verbena-test.XXXXXX)
	at_exit "rm -f $file"
	truncate -s 256K "$file"
}

# Sets $flush to flush.c, built with conda-forge's headers and libraries.
build_with_new_headers() {
	need cc
	need_conda
	flush=$tmp/flush
	cc -D_GNU_SOURCE -o "$flush" "$root/tests/suites/pmem/flush.c" -isystem "$conda/include" \
		-L "$conda/lib" -Wl,-rpath,"$conda/lib" -lrdmacm -libverbs
}
