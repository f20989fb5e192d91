#!/usr/bin/env bash
# A program lists the devices as root and opens one as another user, as Ceph's daemons do.
# shellcheck source=../../cli/checks.sh
source "$(dirname "$0")/../../cli/checks.sh"
need_root
need unshare
drop_root "$VB_BUILD/tests/suites/untidy/untidy_steps"

# The default directories are in a /tmp of this run's own.
run() {
	# shellcheck disable=SC2016 # the inner shell expands its own variables
	timeout 60 unshare --mount sh -ec 'mount -t tmpfs tmp /tmp; cp -r bin /tmp; cd /tmp; exec "$@"' - \
		env -u VERBENA_DIR bin/verbena "$@"
}

for dir in '' /tmp/given; do
	options=(run --require-rdma --dir "$dir")
	expect_output 'done' run "${options[@]}" -- bin/untidy_steps list files setuid open transfer listen files
	expect_output 'done' run "${options[@]}" -- bin/untidy_steps setuid list open transfer
	expect_output 'done' run run --dir "$dir" -- bin/untidy_steps list open close setuid daemonize open transfer
done
expect_output 'done' run run --wire --address "$loopback" -- bin/untidy_steps list setuid open transfer listen
expect_output 'done' run run -- bin/untidy_steps list open setuid transfer
expect_refusal 1 'opened the device as root' run run -- bin/untidy_steps list open setuid listen
expect_output 'done' run cluster -- bin/untidy_steps list setuid open transfer listen
