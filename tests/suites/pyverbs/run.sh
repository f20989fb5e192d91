#!/usr/bin/env bash
# run.sh shared-memory|wire: rdma-core's own vendor-neutral tests, as Debian ships them. None may
# fail, and exactly those in skips.txt may be skipped.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"

shipped=/usr/share/doc/rdma-core/tests
[[ -f $shipped/run_tests.py ]] || skip "python3-pyverbs, with its documentation, is not installed"
skips=$(realpath "$(dirname "$0")/skips.txt")
options=()
[[ $1 == shared-memory ]] || options=(--wire)

cp -r "$shipped" "$tmp/tests"
cd "$tmp/tests"
gunzip ./*.gz
rm test_mlx5_* test_efa*

# The tests of the connection manager want an interface with an address.
make_hosts 2
spawn suite on-host 1 "$verbena" run "${options[@]}" -- /usr/bin/python3 run_tests.py -v
patience=380 finish "$pid" || fail "rdma-core's tests failed"

# A test's name and its verdict may be on different lines.
awk '/^test_[a-z0-9_]+ \(tests\./ { name = $2; gsub(/[()]|tests\./, "", name) }
	/\.\.\. skipped|^skipped/ { print name }' "$tmp/suite.log" | sort >"$tmp/skipped"
grep -v '^#' "$skips" | sort | diff - "$tmp/skipped" || fail "the skipped tests are not those of skips.txt"

ran=$(awk '/^Ran [0-9]+ tests/ { print $2 }' "$tmp/suite.log")
passed=$((ran - $(wc -l <"$tmp/skipped")))
echo "$passed of $ran passed; the others need what the device lacks"
((passed >= 135)) || fail "too few tests ran"
