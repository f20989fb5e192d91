#!/usr/bin/env bash
# Between namespaces: a real black hole, a file on one side only, and one fabric for both.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"
# shellcheck source=lib.sh
source "$root/tests/suites/faults/lib.sh"
make_hosts 2

# connect OPERATION SERVER_FILE CLIENT_FILE. The ack timeout is so long that only probes can help.
connect() {
	start_server 10.88.0.1 on-host 1 "$verbena" run ${2:+--faults "$2"} --
	start_stream on-host 2 "$verbena" run ${3:+--faults "$3"} -- \
		"$op_stream" "$1" 10.88.0.1 "$port" 0 30
}

echo "== nftables drops the port of the requests, then that of the replies"
set_trap 1
set_trap 2
connect atomic '' ''
for host in 1 2 1 2; do
	wait_until spring_trap "$host"
done
end_stream
stop "$server"
for host in 1 2; do on-host "$host" nft delete table ip hole; done

echo "== the client's file strikes the server's replies as they arrive"
fault_file one-side 'drop: atomic-ack, nth: 2'
connect atomic '' "$faults"
mark
fabric_has '.faults[0].hits == 1 and ([.hosts[] | select(.address | test("^10"))] | length) == 1' --faults "$faults"
end_stream
stop "$server"

echo "== with the file on both sides, a packet meets it once"
fault_file both 'drop: atomic, nth: 1000000'
connect atomic "$faults" "$faults"
mark
fabric_has '([.hosts[] | select(.address | test("^10"))] | length) == 2' --faults "$faults"
watch_events events --dir "$tmp/outside" --address "$loopback" --faults "$faults"
"$verbena" fault --faults "$faults" port down --host 10.88.0.1
port_is_down() {
	on-host 1 "$verbena" run -- ibv_devinfo | grep PORT_DOWN >/dev/null
}
wait_until port_is_down
on-host 2 "$verbena" run -- ibv_devinfo | grep PORT_ACTIVE
wait_until fabric_has '.faults[1].hits > 2' --faults "$faults"
sent=$(on-host 2 "$verbena" run -- cat /sys/class/infiniband/verbena0/ports/1/hw_counters/sent_pkts)
carried=$(fabric '.links[] | select(.name == "10.88.0.2") | .packets_up' --faults "$faults")
((carried < sent * 3 / 2 + 10)) || fail "$sent packets were sent, and $carried carried"
"$verbena" fault --faults "$faults" port up
mark
end_stream
