#!/usr/bin/env bash
# clean.sh [--suppress FILE] TEST [ARG...]: another test, with all its programs under the checker.
# It must pass, and none of them may have a finding, not even one that the test kills.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
need jq

# The programs may belong to other users.
chmod a+x "$tmp"
install -m 666 /dev/null "$tmp/report.json"
if [[ $1 == --suppress ]]; then
	install -m 644 "$2" "$tmp/suppressions"
	shift 2
fi
status=0
VB_CHECK=$tmp "$@" || status=$?
((status != 77)) || exit 77

[[ -s $tmp/report.json ]] || fail "no program ran under the checker"
jq -r '[.findings[] | "\(.severity) \(.kind) in \(.program)"] | unique[]' "$tmp/report.json"
errors=$(jq '[.findings[] | select(.severity == "error")][:3][]' "$tmp/report.json")
[[ -z $errors ]] || fail "there were findings: $errors"
exit "$status"
