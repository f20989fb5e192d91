#!/usr/bin/env bash
# verbena lab fibre-cut: its figures in virtual time, its scale, and a short run in real time.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
# shellcheck source=lib.sh
source "$root/tests/suites/faults/lib.sh"

lab() {
	"$verbena" lab fibre-cut "$@"
}

# holds FILE FILTER: `trial(POLICY; DEPTH)` picks a trial.
holds() {
	jq -e "def trial(\$p; \$d): .trials[] | select(.policy == \$p and .depth == \$d); $2" \
		"$tmp/$1.json" >/dev/null || fail "not so in $1: $2"
}

lab --sim --json --report "$tmp/first.html" >"$tmp/sim.json"
lab --sim --json --report "$tmp/second.html" >"$tmp/again.json"
cmp "$tmp/sim.json" "$tmp/again.json"
cmp "$tmp/first.html" "$tmp/second.html"
lab --sim --json --seed 2 >"$tmp/other.json"
digests='[.trials[].packet_digest]'
[[ $(jq "$digests" "$tmp/sim.json") != "$(jq "$digests" "$tmp/other.json")" ]] ||
	fail "the seed changes nothing"
(($(grep -c '<svg' "$tmp/first.html") == 10)) || fail "the report lacks a chart"
! grep -E 'src=|href=|url\(|nan|[^a-z]inf[^a-z]' "$tmp/first.html" || fail "the report is not whole"

holds sim '.trials | length == 8 and all(.cuts.stalls == 1000)'
holds sim '[.trials[] | select(.recovery == "strict" and .depth == 1)] | length == 3 and
	all(.cuts.recoveries.timeout == 1000 and .cuts.stall_ns.min >= .ack_timeout_ns)'
holds sim 'trial("2.1s"; 32).cuts | .recoveries.nak > 900 and .stall_ns.p50 < 1e8'
holds sim 'trial("262ms"; 32).spike.packets.redundant > 16'
holds sim 'trial("537ms"; 32).spike | .packets.resent == 0 and .slowest_ns >= 4e8'
holds sim 'all(.trials[]; .outage.fails_after_ns == 8 * .ack_timeout_ns and
	.outage.longest_survived_ns >= 7 * .ack_timeout_ns)'
for workload in write send read atomic; do
	lab --sim --json --policy adaptive --only cuts --workload "$workload" >"$tmp/$workload.json"
	holds "$workload" 'all(.trials[].cuts; .stall_ns.p50 <= 2.6e6 and .stall_ns.p99 <= 26e6 and
		.recoveries.timeout == 0)'
done
lab --sim --cuts 5 | grep -E '^ +262ms +1 +5 +268 ms'

(
	ulimit -v $((2 << 20))
	lab --sim --json --hosts 1000 --leaves 32 --depth 1 --policy 262ms,adaptive --only cuts
) >"$tmp/large.json"
# Three flows in four have the cut spine in one direction or the other.
holds large 'all(.trials[].cuts; .stalls > 650 and .stalls < 850)'

mkdir "$tmp/scratch"
TMPDIR=$tmp/scratch lab --json --policy 262ms,adaptive --cuts 2 --workload atomic --only cuts,spike \
	>"$tmp/real.json"
holds real 'trial("262ms"; 1) | .cuts.stall_ns.min >= .ack_timeout_ns and .spike.packets.redundant > 0'
holds real 'trial("adaptive"; 1).cuts | .stalls == 2 and .recoveries.probe > 0 and .packets.lost > 0'
TMPDIR=$tmp/scratch lab --json --policy 262ms --depth 1 --only outage >"$tmp/outage.json" 2>"$tmp/err"
holds outage '.trials[0] | .outage.fails_after_ns > 7 * .ack_timeout_ns and
	.outage.longest_survived_ns > 6 * .ack_timeout_ns'
[[ ! -s $tmp/err ]] || fail "the lab complained: $(cat "$tmp/err")"
rmdir "$tmp/scratch"

for mistake in '--depth 0' '--policy fast' '--hosts 10' '--workload none' 'again' '--spike 4'; do
	read -ra words <<<"$mistake"
	status=0
	lab "${words[@]}" 2>"$tmp/err" || status=$?
	((status == 2 && $(wc -l <"$tmp/err") == 1)) || fail "'$mistake' gave $status: $(cat "$tmp/err")"
done
