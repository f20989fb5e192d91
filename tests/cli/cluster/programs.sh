#!/usr/bin/env bash
# `verbena on` and ssh run a program on another host as if it were the caller's child.
# shellcheck disable=SC2016,SC2029 # the inner shells expand their own variables
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need script ibv_devices

# status_of COMMAND...
status_of() {
	local status=0
	"$@" 2>/dev/null || status=$?
	echo "$status"
}

inherits() {
	local on=(verbena on host1 --) state
	expect_output 'a b||*|' "${on[@]}" printf '%s|' 'a b' '' '*'
	expect_output input "${on[@]}" cat <<<input
	expect_output $'out\nerr' bash -c '"$@" sh -c "echo out; echo err >&2" 2>&1' - "${on[@]}"
	expect_output $'third\nfourth' "${on[@]}" cat /dev/fd/3 <(echo fourth) 3<<<third
	expect_output closed bash -c '"$@" cat <&- 2>/dev/null || echo closed' - "${on[@]}"
	expect_output $'two\nlines' env VALUE=$'two\nlines' "${on[@]}" printenv VALUE
	expect_output /usr env -C /usr "${on[@]}" pwd
	expect_output 50000 "${on[@]}" sh -c 'echo $#' - {1..50000}
	expect_match verbena0 env -i "$(command -v verbena)" on host1 ibv_devices
	state='ls /dev/fd/; ulimit -n; grep -E "^(Umask|Sig[BI]|CapEff|Cpus_allowed:)" /proc/self/status'
	(
		umask 027 && ulimit -Sn 99 && trap '' USR1
		expect_output "$(sh -c "$state")" "${on[@]}" sh -c "$state"
	)
	expect_output 42 status_of "${on[@]}" sh -c 'exit 42'
	expect_output 139 status_of "${on[@]}" sh -c 'ulimit -c 0; kill -SEGV $$'
	expect_output host1 verbena on 10.88.0.2 hostname
	expect_output host1 "${on[@]}" verbena on localhost hostname
	expect_refusal 127 "cannot run 'no-such-program'" "${on[@]}" no-such-program
	expect_refusal 255 "no host 'host2': this cluster has host0 to host1" verbena on host2 true
	expect_refusal 2 'no program' "${on[@]}"
	expect_refusal 2 'no host' verbena on
}
inside inherits

sleeper_is() {
	[[ $(verbena on host1 -- ps -o state= -p "$sleeper") == "$1" ]]
}

passes_signals() {
	local caller sleeper
	verbena on host1 -- bash -c 'trap "echo USR1" USR1; trap "exit 7" TERM; echo ready
		while :; do sleep 0.01; done' >"$tmp/signals.log" &
	caller=$!
	wait_for_log signals ready
	kill -USR1 $caller
	wait_for_log signals USR1
	kill -TERM $caller
	wait $caller || expect_output 7 echo $?

	verbena on host1 -- sh -c 'echo $$; exec sleep 600' >"$tmp/sleeper.log" &
	caller=$!
	wait_for_log sleeper .
	sleeper=$(<"$tmp/sleeper.log")
	kill -TSTP $caller
	wait_until sleeper_is T
	kill -CONT $caller
	wait_until sleeper_is S
	disown $caller
	kill -KILL $caller
	wait_until sleeper_is ''
}
inside passes_signals

acts_as_ssh() {
	expect_output 'host1 host0' ssh host1 'echo $(hostname)' '$(ssh host0 hostname)'
	expect_output host1 ssh -x -o BatchMode=yes -p 22 -l "$(id -un)" host1 -q -- hostname
	expect_output host1 ssh "$(id -un)@10.88.0.2" hostname -s
	expect_output host1 ssh host1 <<<hostname
	expect_output '' ssh -n host1 cat <<<unread
	expect_output 3 status_of ssh host1 exit 3
	[[ ! -e /usr/bin/ssh ]] || expect_output host1 /usr/bin/ssh host1 hostname
	ssh -f host1 "sleep 0.1; echo later" >"$tmp/background.log"
	wait_for_log background later
	expect_refusal 255 "no host 'elsewhere'" ssh elsewhere true
	expect_refusal 255 'cannot become somebody' ssh somebody@host1 true
	expect_refusal 255 'has no -L' ssh -L 80:host1:80 host1
	expect_refusal 255 'ssh -o needs a value' ssh -o
}
inside acts_as_ssh

# On a terminal, a program on another host can read it, and Ctrl-C reaches it exactly once.
cat >typist <<'END'
trap 'count=$((count + 1))' INT
echo ready; read -r word; echo "read $word"
while [ -z "$count" ]; do sleep 0.01; done
sleep 0.2; echo "interrupted $count"
END
type_keys() {
	wait_for_log terminal ready
	echo hello
	wait_for_log terminal 'read hello'
	printf '\003'
	wait_for_log terminal interrupted
}
for prefix in '' 'verbena on host1 --'; do
	: >terminal.log
	SHELL=/bin/sh script -qefc "exec ${cluster[*]} -- $prefix sh typist" /dev/null < <(type_keys) >terminal.log
	expect_match 'interrupted 1' cat terminal.log
done
