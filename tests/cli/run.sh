#!/usr/bin/env bash
# `verbena run` becomes its program, and bad input gets one line that names the cause.
# shellcheck disable=SC2016 # the inner shells expand their own variables
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"
cd "$tmp"

expect_match '^verbena [0-9]+\.[0-9]+\.[0-9]+$' "$verbena" --version
expect_match '^  run ' "$verbena" --help
expect_match '^Usage: verbena run' "$verbena" help run
expect_match 'authenticate' "$verbena" run --help
expect_refusal 2 "unknown command 'walk'" "$verbena" walk
expect_refusal 2 "unknown option '--walk'" "$verbena" --walk
expect_match '^Usage: verbena nvme serve' "$verbena" help nvme serve
expect_refusal 2 "use 'verbena run -- printenv'" "$verbena" printenv HOME
expect_refusal 2 '--wire goes after the command' "$verbena" --wire run -- true
expect_refusal 2 "'--wire' here: it belongs to 'verbena run'" "$verbena" hub --wire
expect_refusal 2 "--device .* not 'mlx5'" "$verbena" doctor --device mlx5
! "$verbena" --version >/dev/full 2>&1 || fail "a full disk went unnoticed"

# The pid, signals, exit status, input and arguments are the program's own.
spawn own "$verbena" run -- sh -c 'echo $$; exit 42'
finish "$pid" || expect_output 42 echo $?
expect_output "$pid" cat own.log
expect_output "$(grep '^Sig[BI]' /proc/self/status)" "$verbena" run -- grep '^Sig[BI]' /proc/self/status
expect_output "$(ls /proc/self/fd)" "$verbena" run -- ls /proc/self/fd
expect_output input "$verbena" run cat <<<input
expect_output '--wire|a b|' "$verbena" run printf '%s|' --wire 'a b'
is_empty "$VERBENA_DIR" || fail "programs that used no RDMA started a hub"
expect_output 700 stat -c %a "$VERBENA_DIR"

# Options become variables and override them; paths survive a change of directory.
expect_output 'iwarp 1 off strict 262ms 127.0.0.9' env VERBENA_DEVICE=ib \
	"$verbena" run --device=iwarp --wire --zero-copy off --recovery strict --ack-timeout 262ms \
	--address 127.0.0.9 -- sh -c 'echo $VERBENA_DEVICE $VERBENA_WIRE $VERBENA_ZERO_COPY \
		$VERBENA_RECOVERY $VERBENA_ACK_TIMEOUT $VERBENA_ADDRESS'
expect_output "$tmp/a/b $tmp/out.pcap" \
	"$verbena" run --dir a/b --capture out.pcap sh -c 'echo $VERBENA_DIR $VERBENA_CAPTURE'

# Other preloads stay, and a nested run adds nothing.
expect_output "libm.so.6:$VB_BUILD/libverbena-preload.so" \
	env LD_PRELOAD=libm.so.6 "$verbena" run "$verbena" run printenv LD_PRELOAD

refuses() {
	expect_refusal "$1" "$2" "$verbena" run "${@:3}"
}
refuses 2 'no program'
refuses 2 'no program' --wire --
refuses 2 "unknown option '--fast'" --fast true
refuses 2 "unknown option '-x'" --dir=d -xy true
refuses 2 '--device needs a value' --device
refuses 2 '--dir needs a value' --dir -- true
refuses 2 '--capture needs a value' --capture -- true
[[ ! -e ./-- ]] || fail "the dashes were taken for a path"
refuses 2 '--wire takes no value' --wire=1 true
refuses 2 "--device .* not 'mlx5'" --device mlx5 true
refuses 2 "--zero-copy .* not 'on'" --zero-copy on true
refuses 2 "--recovery .* not 'quick'" --recovery quick true
refuses 2 "--ack-timeout .* not '14'" --ack-timeout 14 true
refuses 2 "no interface 'nosuch0'" --netdev nosuch0 true
refuses 2 "--address .* not '1.2.3'" --address 1.2.3 true
refuses 2 '2001:db8::77 is not an address of this host' --address 2001:db8::77 true
refuses 2 'ib sends no packets' --device ib --wire true
refuses 1 'missing.yaml.*No such file' --faults missing.yaml true
echo 'colour: blue' >bad.yaml
refuses 1 'bad.yaml.*1.*colour' --faults bad.yaml true
refuses 1 'capture.*No such file' --capture no/where.pcap true
refuses 1 'capture.*Is a directory' --capture . true
refuses 1 'bad.yaml is not a capture' --capture bad.yaml true
expect_output 'colour: blue' cat bad.yaml
refuses 1 'runtime directory.*Not a directory' --dir bad.yaml true
refuses 127 "cannot run 'no-such-program'" no-such-program
refuses 126 "cannot run './bad.yaml'.*Permission denied" ./bad.yaml
expect_refusal 2 "VERBENA_WIRE.* not 'maybe'" env VERBENA_WIRE=maybe "$verbena" run true
expect_refusal 2 "unexpected argument 'now'" "$verbena" hub now

# Silence is for the program, and hides no reason why it did not start.
silently=(env VERBENA_LOG=off "$verbena" run)
expect_refusal 1 'missing.yaml.*No such file' "${silently[@]}" --faults missing.yaml true
expect_refusal 127 "cannot run 'no-such-program'" "${silently[@]}" no-such-program
expect_output off "${silently[@]}" printenv VERBENA_LOG
silenced=(env VERBENA_LOG=off "$verbena")
expect_refusal 1 'missing.yaml.*No such file' "${silenced[@]}" env --faults missing.yaml
expect_refusal 1 'Not a directory' "${silenced[@]}" stat --dir bad.yaml
expect_refusal 1 'Not a directory' "${silenced[@]}" fault --dir bad.yaml cut all
expect_refusal 1 'missing/disk.*No such file' "${silenced[@]}" nvme serve missing/disk

cp "$verbena" alone
expect_refusal 1 'cannot find libverbena-preload.so' ./alone run true

# A directory of PATH that cannot be searched does not hide that the program is missing.
drop_root
mkdir -m 0 closed
expect_refusal 127 'No such file' as-user env PATH="$tmp/closed:$PATH" "$verbena" run --dir own no-such-program
rmdir closed
