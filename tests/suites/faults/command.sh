#!/usr/bin/env bash
# verbena fault and --faults: bad input, the examples, and one fabric for several hosts.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
# shellcheck source=lib.sh
source "$root/tests/suites/faults/lib.sh"
need ibv_asyncwatch ibv_devices

# refused PATTERN ARGUMENT...: verbena fails with one line that matches.
refused() {
	! "$verbena" "${@:2}" >"$tmp/out" 2>"$tmp/err" || fail "'${*:2}' succeeded"
	[[ $(wc -l <"$tmp/err") == 1 ]] || fail "'${*:2}' said: $(cat "$tmp/err")"
	grep -qE -- "$1" "$tmp/err" || fail "'${*:2}' said: $(cat "$tmp/err")"
}

for example in "$root"/examples/faults/*.yaml; do
	"$verbena" fault check "$example" --json | jq -e '.fabrics[0].faults != []' >/dev/null
done

fault_file bad 'loss: 1%' 'los: 5%'
refused "bad.yaml: line 4: unknown fault 'los'" run --faults "$faults" -- touch "$tmp/ran"
refused 'line 4' env --faults "$faults"
[[ ! -e $tmp/ran ]] || fail "the program was started"
for indent in '  ' '   ' '      '; do
	printf 'events:\n  - cut: spine0\n%sfor: 2s\n' "$indent" >"$tmp/crooked.yaml"
	refused 'line 3: .*check the indentation' fault check "$tmp/crooked.yaml"
done
refused 'No such file' run --faults "$tmp/absent.yaml" -- true
refused 'regular file' run --faults "$tmp" -- true
refused 'no program is using' fault cut spine0
refused 'no program of yours' fault cut spine0 --faults "$faults"
refused "put 'apply' or 'check' before it" fault "$faults"
refused "unknown option '-j'" fault -j
refused "add '%'" fault loss 5
refused "unknown key 'nth' for 'cut'" fault cut spine0 --nth 1
refused 'needs a value' fault loss 1% --for
"$verbena" fault --json | jq -e '.fabrics == []' >/dev/null

"$verbena" run --device iwarp --faults "$root/examples/faults/lossy.yaml" -- ibv_devinfo 2>&1 |
	grep 'only the device faults' || fail "no word that iWARP meets no fault of a link"

echo "== programs that were started without a file"
watch_events plain
"$verbena" fault loss 1% 2>&1 | grep -- --wire || fail "no word that shared memory has no links"
stop "$pid"

export VERBENA_DIR=$tmp/pair
start_server "$host_a" "$verbena" run --address "$host_a" --wire --
start_stream "$verbena" run --address "$host_b" --wire -- "$op_stream" atomic "$host_a" "$port" 0
"$verbena" fault drop atomic --nth 2
wait_until fabric_has '.faults[0].state == "active" and .faults[0].hits == 1'
"$verbena" fault --json | jq -e '(.fabrics | length) == 1 and (.fabrics[0].hosts | length) == 2'
"$verbena" fault apply "$root/examples/faults/lossy.yaml"
wait_until fabric_has 'all(.faults[]; .hits > 0 or .kind == "burst-loss" or .kind == "corrupt")'
refused 'another topology' fault apply "$root/examples/faults/flapping-link.yaml"
refused 'no spine2' fault cut spine2
"$verbena" fault clear --json | jq -e '.fabrics[0].faults == []'
end_stream
stop "$server"

echo "== two runtime directories, one file"
wait_until hubs_have_left
settings='topology: {spines: 3, reroute: never}' fault_file shared
on_a=("$verbena" run --dir "$tmp/a" --address "$host_a" --faults "$faults" --)
on_b=("$verbena" run --dir "$tmp/b" --address "$host_b" --faults "$faults" --)
start_server "$host_a" "${on_a[@]}"
start_stream "${on_b[@]}" "$op_stream" atomic "$host_a" "$port" 0
block=$(grep -om1 '/[a-z/]*/verbena-fabric-.*' "/proc/$server/maps")

# Told to one host, it strikes what the other sends.
"$verbena" fault --dir "$tmp/a" drop atomic
wait_until fabric_has '.faults[0].hits == 1' --dir "$tmp/b"
for spine in 0 1 2; do
	"$verbena" fault --faults "$faults" cut spines
	"$verbena" fault --faults "$faults" restore "spine$spine"
	mark
	fabric_has "[.links[] | select(.state == \"cut\")] | length == 4" --faults "$faults"
done
"$verbena" fault show --dir "$tmp/a" | grep -E 'leaf1-spine0 +cut'

cp "$faults" "$tmp/same.yaml"
"$verbena" run --dir "$tmp/a" --address "$host_a" --faults "$tmp/same.yaml" -- ibv_devinfo >/dev/null
echo '  - loss: 1%' >>"$tmp/same.yaml"
! "$verbena" run --dir "$tmp/a" --address "$host_a" --faults "$tmp/same.yaml" -- ibv_devinfo \
	&>"$tmp/other.log" || fail "a host joined two fabrics"
grep -q 'already run with --faults' "$tmp/other.log" || fail "no word of the other file"

end_stream
stop "$server"
wait_until test ! -e "$block"

echo "== what a killed hub leaves goes when the next fabric begins"
spawn hub "$verbena" hub --dir "$tmp/c"
hub=$pid
wait_until compgen -G "$tmp/c/*.socket"
watch_events doomed --dir "$tmp/c" --faults "$faults"
stop "$hub"
wait_for_log doomed DEVICE_FATAL
"$verbena" run --dir "$tmp/d" --faults "$tmp/same.yaml" -- ibv_devinfo >/dev/null
[[ ! -e $block ]] || fail "$block is left"
