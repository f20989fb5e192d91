#!/usr/bin/env bash
# What watching costs: the highest message rate, with `verbena top` looking ten times a second.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need ib_write_bw

message_rate() {
	column=5 perftest ib_write_bw -s 8 -n 5000000 -N
}

watched_message_rate() {
	local top
	spawn top "${on_server[@]}" "$verbena" top --interval 100ms
	top=$pid
	message_rate
	stop "$top"
}

heading 'Observing' Watched Unwatched
compare 'ib_write_bw 8 B under verbena top' M/s '>= 0.95' watched_message_rate message_rate
