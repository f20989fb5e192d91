#!/usr/bin/env bash
# A program daemonizes, or closes all its descriptors, after it has listed the devices.
# shellcheck source=../../cli/checks.sh
source "$(dirname "$0")/../../cli/checks.sh"
steps=$VB_BUILD/tests/suites/untidy/untidy_steps

for listing in list 'list files' 'list open close' 'list listen'; do
	for upheaval in daemonize close-all 'daemonize close-all' 'close-all daemonize'; do
		# shellcheck disable=SC2086 # each holds several steps
		expect_output 'done' timeout 60 "$verbena" run -- "$steps" $listing $upheaval open transfer listen files
	done
done
expect_output 'done' timeout 60 "$verbena" run --wire --address "$loopback" -- \
	"$steps" list files daemonize close-all open transfer listen

# librdmacm opens the devices that it lists. A child can start afresh, but the process itself cannot.
run=(timeout 60 "$verbena" run -- "$steps" list cm-list)
expect_output 'done' "${run[@]}" daemonize transfer listen
expect_output 'done' "${run[@]}" daemonize close-all transfer listen
expect_output 'done' "${run[@]}" close-all daemonize open transfer listen
expect_refusal 1 'has closed the descriptors' "${run[@]}" close-all open
