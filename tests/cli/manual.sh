#!/usr/bin/env bash
# The man pages, docs/cli.md and bash completion keep up with the command.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"
cd "$tmp"

for command in $("$verbena" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p'); do
	expect_match "^Usage: verbena $command" "$verbena" "$command" --help
	expect_match "^.BR verbena..$command " cat "$root/man/verbena.1"
	expect_match "^verbena $command" cat "$VB_BUILD/man/man1/verbena-$command.1"
	expect_match "verbena $command" cat "$root/docs/cli.md"
done
for option in $("$verbena" env --help | sed '/^  --\(plain\|json\) /d' | sed -n 's/^  --\([a-z-]*\).*/\1/p'); do
	variable=VERBENA_$(tr 'a-z-' 'A-Z_' <<<"$option")
	expect_match "\b$variable\b" cat "$root/man/verbena.1"
	expect_match "\`--${option}[ \`].*\`$variable\b" cat "$root/docs/cli.md"
done

# shellcheck source=../../completion/verbena.bash
source "$root/completion/verbena.bash"

# offers WORD...: the completions of the last word. Interactive shells do not use strict mode.
offers() {
	set +eu
	COMP_WORDS=(verbena "$@") COMP_CWORD=$#
	_verbena "$verbena"
	echo "${COMPREPLY[*]}"
}

touch 'my faults.yaml'
expect_output 'demo doctor' offers d
expect_output --zero-copy offers run --z
expect_output --prometheus offers stat --p
expect_output 'roce ib iwarp' offers run --device ''
expect_output 'ib iwarp' offers run --wire --device = i
expect_output 'my faults.yaml' offers env --faults my
expect_match '\blo\b' offers run --netdev l
expect_match '\bprintenv\b' offers run --recovery strict -- printen
expect_match '\bprintenv\b' offers run --wire printen
expect_output 'my faults.yaml' offers run cat my
expect_output '--summary' offers run --su
expect_output '--check-suppress --check-seed' offers run --check-s
expect_output 'my faults.yaml' offers run --check --check-suppress my
expect_output --hosts offers cluster --ho
expect_match '\bprintenv\b' offers cluster --hosts 3 --require-rdma printen
expect_match '\bprintenv\b' offers on host1 -- printen
expect_match '\blocalhost\b' offers on local
expect_output --report offers lab fibre-cut --rep
expect_output serve offers nvme s
expect_output --read-only offers nvme serve disk.img --re
expect_output fibre-cut offers lab f
expect_output 'demo doctor' offers help d
expect_output 'clear check cut corrupt crash' offers fault c
expect_output 'flap fatal fail' offers fault f
expect_output '--every' offers fault loss 1% --e
expect_output '--errno --every' offers fault fail ibv_reg_mr --e
expect_output '--program --pid' offers fault fatal --p
expect_output 'randread randwrite read' offers nvme perf 127.0.0.1 --rw r
expect_output 'write send read atomic nvme' offers lab fibre-cut --workload ''
