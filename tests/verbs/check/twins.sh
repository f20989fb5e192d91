#!/usr/bin/env bash
# twins.sh WAY: each bug is caught, as its own kind and no other, and its corrected twin is not.
# shellcheck source=../../lib/ways.sh
source "$(dirname "$0")/../../lib/ways.sh"
need jq

choose_way "$1" "$VB_BUILD/tests/verbs/check/twins"
export VERBENA_CHECK_REPORT=$tmp/report.json
# Between hosts, the peer is another user.
install -m 666 /dev/null "$VERBENA_CHECK_REPORT"

# run_twins STATUS [VARIABLE=VALUE]
run_twins() {
	local status=0 options=() prefix=("${server[@]}")
	if [[ $way == *hosts ]]; then
		prefix=("${prefix[@]/#as-user/env}")
		options=(--peer "${client[*]} $verbena run --")
	fi
	spawn twins "${prefix[@]}" "${@:2}" "$verbena" run -- "$tmp/bin/twins" "${options[@]}"
	patience=200 finish "$pid" || status=$?
	((status == $1)) || fail "the twins exited with $status, not $1:" \
		"$(grep -A3 -E '^\[ +(ERROR|FAILED)' "$tmp/twins.log")"
}

# Where 'ulimit -l' is low, every case gets that note.
unavoidable='.kind == "memlock" and all(.stack[]; .function != "more_is_registered_than_may_be_locked")'

run_twins 0
jq -e "all(.findings[]; $unavoidable)" report.json >/dev/null ||
	fail "a corrected twin has a finding: $(cat report.json)"

run_twins 66 VB_BUGGY=1
# KIND CASE, for each run of a case, and for each finding.
sed -nE 's|^\[ +OK \] ([^/]+)/([^/]+)/.*|\1 \2|p' twins.log | sort >cases
jq -r --rawfile cases cases ".findings[] | select($unavoidable | not) | . as \$finding |
	[.stack[].function | select(. != null) | . as \$name | select(\$cases | contains(\" \(\$name)\n\"))] |
	\"\(\$finding.kind) \(.[0]) \(\$finding.severity)\"" report.json | sort >found
missed=$(grep -v '^timing ' cases | comm -23 - <(cut -d ' ' -f 1,2 found))
[[ -z $missed ]] || fail "these bugs were not caught: $missed"
surplus=$(sed -n 's/ error$//p' found | sort -u | comm -23 - <(uniq cases))
[[ -z $surplus ]] || fail "these findings are of the wrong kind: $surplus"
echo "$(wc -l <cases) bugs of $(cut -d ' ' -f 1 cases | uniq | wc -l) kinds were caught"
(($(wc -l <cases) >= 45)) || fail "too few cases ran"
