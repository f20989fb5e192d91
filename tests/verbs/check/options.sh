#!/usr/bin/env bash
# What a user of --check sees: the text of a finding, the exit status, and the three options.
# shellcheck disable=SC2016 # the inner shells expand their own variables
# shellcheck source-path=SCRIPTDIR/../../cli
# shellcheck source=../../cli/checks.sh
source "$(dirname "$0")/../../cli/checks.sh"
need jq
cd "$tmp"
start_hub hub

hasty=$VB_BUILD/tests/verbs/check/hasty
post_line=$(grep -n 'ibv_post_send(' "$root/tests/verbs/check/hasty.c" | cut -d : -f 1)

# exits STATUS COMMAND...: leaves what it printed in `out` and `said`.
exits() {
	local status=0
	"${@:2}" >out 2>said || status=$?
	((status == $1)) || fail "'${*:2}' exited with $status, not $1: $(cat said)"
}

said() {
	grep -qE -- "$1" said || fail "'$1' is not in: $(cat said)"
}

# Without the flag there is no finding, and no library more.
exits 0 "$verbena" run -- "$hasty" reuse
[[ ! -s said ]] || fail "an unchecked program said: $(cat said)"
exits 0 env LD_DEBUG=files "$verbena" run -- "$hasty" reuse
! grep libdw said || fail "an unchecked program loads libdw"
exits 0 env VERBENA_CHECK=0 "$verbena" run -- "$hasty" reuse
exits 0 "$verbena" run --check -- "$hasty" wait
[[ ! -s said ]] || fail "a correct program said: $(cat said)"

exits 66 "$verbena" run --check -- "$hasty" reuse
expect_output 'sent 3 messages' cat out
expect_output 1 grep -c '^verbena: check: send-buffer-changed: the buffer changed at offset 0' said
said 'QP 0x[0-9a-f]+, WRITE of 64 bytes with wr_id 0$'
said 'concerns 1 byte at 0x'
said "^    #[0-9] send_message at .*/hasty.c:$post_line\$"
said '^    #[0-9] main at '
said '^  Leave the buffer alone'
said 'had 1 finding and 0 notes with --check-seed [0-9]+$'
said "^  send-buffer-changed, 3 times: send_message at .*:$post_line\$"
exits 66 env VERBENA_CHECK=1 "$verbena" run -- "$hasty" reuse
exits 66 bash -c "eval \"\$('$verbena' env --check)\"; '$hasty' reuse"
exits 66 env VERBENA_LOG=off "$verbena" run --check -- "$hasty" reuse _exit
said '^verbena: check: send-buffer-changed'
exits 3 "$verbena" run --check -- "$hasty" reuse fail
exits 66 "$verbena" run --check -- "$hasty" reuse fork
expect_output 'the child exited with 0' tail -n 1 out
strip -o stripped "$hasty"
exits 66 "$verbena" run --check -- ./stripped reuse
said '^    #0 \?\? in .*/stripped\+0x'
expect_refusal 1 'must be 1 or 0' env VERBENA_CHECK=maybe "$verbena" run -- touch started

# The report. All processes of a run add to it, wherever they are, and the next run empties it.
odd=$'a "b\\\t\xc3\xa9\xff'
cp "$hasty" "$odd"
exits 66 "$verbena" run --check-report json --check-seed 18446744073709551615 -- \
	bash -c 'cd /; "$1" reuse & "$2" reuse; wait $!' - "$hasty" "$tmp/$odd"
iconv -f UTF-8 -t UTF-8 json >/dev/null || fail "the report is not UTF-8"
expect_json '[.findings[].program] | sort == ["a \"b\\\té\ufffd", "hasty"]'
expect_json "all(.findings[]; .kind == \"send-buffer-changed\" and .severity == \"error\" and
	.count == 3 and .qp > 0 and .seed == \"18446744073709551615\" and .bytes.length == 1 and
	.request == {opcode: \"WRITE\", wr_id: \"0x0\", length: 64} and
	any(.stack[]; .function == \"send_message\" and .line == $post_line))"
exits 0 "$verbena" run --check-report json -- "$hasty" wait
expect_json '. == {findings: []}'
exits 0 "$verbena" run --check-report json -- bash -c '"$1" reuse; "$2" run -- "$1" wait' - \
	"$hasty" "$verbena"
expect_json '.findings | length == 1'
exits 137 "$verbena" run --check-report json -- "$hasty" reuse kill
expect_json '.findings | length == 1'
expect_refusal 1 'cannot write the report' "$verbena" run --check-report no/such -- touch started

# Suppressions, as people save them.
for text in 'send-buffer-changed:send_message\n' '*:hasty' 'send-buffer-changed: hasty.c # ours' \
	'\xef\xbb\xbf# known\r\n\r\n  Send-Buffer-Changed\tsend_*  \r\n' 'qp-in-use:main\r*:*\r'; do
	printf %b "$text" >known
	exits 0 "$verbena" run --check-suppress known --check-report json -- "$hasty" reuse
	[[ ! -s said ]] || fail "'$text' left: $(cat said)"
	expect_json '.findings == []'
done
for text in '' 'qp-in-use:send_message' 'send-buffer-changed:send' '*:libucp'; do
	printf %b "$text" >known
	exits 66 "$verbena" run --check-suppress known -- "$hasty" reuse
done

# refused PATTERN TEXT
refused() {
	printf %b "$2" >known
	expect_refusal 1 "known:$1" "$verbena" run --check-suppress known -- touch started
}
refused "3: 'early-raed' is no kind" '# one\r\n*:main\r\nearly-raed:main\r\n'
refused '1: a function, file or library must follow' 'early-read:\n'
refused '2: a line takes one pattern' '\nearly-read:main, other\n'
refused '1: a pattern takes no quotes' 'early-read:"main"'
refused '1: .*UTF-16' '\xff\xfe*\0:\0*\0'
expect_refusal 1 'at most 1 MiB' "$verbena" run --check-suppress /dev/zero -- touch started
expect_refusal 1 'No such file' "$verbena" run --check-suppress missing -- touch started
echo '*:main' >known
expect_refusal 1 'would overwrite' "$verbena" run --check-suppress known --check-report known -- \
	touch started
expect_output '*:main' cat known

# Other commands take the options too.
exits 66 "$verbena" cluster --hosts 1 --check-report json -- "$hasty" reuse
expect_json '.findings | length == 1'
expect_refusal 1 'No such file' "$verbena" demo --check-suppress missing

# The seed decides how many polls each request takes.
polls() {
	"$verbena" run --check-seed "$1" -- "$hasty" count
}
first=$(polls 1)
expect_output "$first" polls 1
[[ $(polls 2) != "$first" ]] || fail "two seeds made the same choices: $first"
for seed in -1 1e3 18446744073709551616; do
	expect_refusal 1 'whole number' "$verbena" run --check-seed "$seed" -- touch started
done
[[ ! -e started ]] || fail "a program started in spite of a bad option"
