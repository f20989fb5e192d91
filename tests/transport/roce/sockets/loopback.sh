#!/usr/bin/env bash
# The wire on loopback, as an ordinary user: sharing the port, capture, fallbacks and refusals.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"
need tshark socat

choose_way wire "${programs[@]}"
other=127.$((($$ >> 16) + 129)).${loopback#127.*.}

count_packets() {
	tshark -r "$1" -Y "$2" 2>/dev/null | wc -l
}

names_the_owner_of_a_port_in_use() {
	local holder
	spawn holder socat -u "UDP-RECV:4791,bind=$other" /dev/null
	holder=$pid
	wait_until eval "ss -Huln src $other:4791 | grep -q ."
	serve tcp ibv_rc_pingpong -g 0 -p "$port"
	local client=("${client[@]}" "VERBENA_DIR=$tmp/busy" "VERBENA_ADDRESS=$other")
	refused "port 4791 of $other is in use .*(ss -ulpn|rdma_rxe)" \
		ibv_rc_pingpong -g 0 -p "$port" "$address"
	stop "$holder"
}

refuses_a_second_hub_on_an_address() {
	serve tcp ibv_rc_pingpong -g 0 -p "$port"
	local client=("${client[@]}" "VERBENA_DIR=$tmp/second")
	refused 'another Verbena hub .*VERBENA_DIR' ibv_rc_pingpong -g 0 -p "$port" "$address"
}

names_an_unknown_interface() {
	serve tcp ibv_rc_pingpong -g 0 -p "$port"
	local client=("${client[@]}" VERBENA_NETDEV=absent0)
	refused absent0 ibv_rc_pingpong -g 0 -p "$port" "$address"
}

many_processes_share_an_address() {
	local pids=() ports=() strays i
	strays=$(counter rx_bad_qp "${server[@]}")
	for i in 0 1 2 3 4 5; do
		ports+=("$(free_port)")
		spawn "server$i" "${server[@]}" "$verbena" run -- \
			ibv_rc_pingpong -g 0 -e -c -s 20000 -n 200 -p "${ports[i]}"
		pids+=("$pid")
		wait_for_port "$pid" "${ports[i]}"
	done
	for i in "${!ports[@]}"; do
		spawn "client$i" "${client[@]}" "$verbena" run -- \
			ibv_rc_pingpong -g 0 -e -c -s 20000 -n 200 -p "${ports[i]}" "$address"
		pids+=("$pid")
	done
	for i in "${pids[@]}"; do finish "$i" || fail "a program failed"; done
	! grep -q 'invalid data' "$tmp"/server?.log || fail "wrong data"
	# Only a probe that crosses its last ACK may find its QP gone.
	(($(counter rx_bad_qp "${server[@]}") - strays < 600)) || fail "packets went astray"
}

# Strict recovery resends nothing, so the counts are exact.
a_shared_capture_has_each_packet_once() {
	local options=("VERBENA_CAPTURE=$tmp/both.pcap" VERBENA_RECOVERY=strict VERBENA_ACK_TIMEOUT=8s)
	local server=("${server[@]}" "${options[@]}") client=("${client[@]}" "${options[@]}")
	pair ibv_rc_pingpong -g 0 -e -m 1024 -s 3000 -n 10
	tshark -r "$tmp/both.pcap" -o ip.check_checksum:TRUE -T fields -e infiniband.bth.opcode \
		-e ip.checksum.status -e _ws.malformed 2>/dev/null | sort | uniq -c >"$tmp/decoded.log"
	[[ $(awk '$2 != 17 { printf "%s", $1 ":" $2 ":" $3 $4 " " }' "$tmp/decoded.log") == \
		'20:0:1 20:1:1 20:2:1 ' ]] || fail "tshark did not find the packets that were sent"
	printed decoded ' 17\s+1\s*$'
}

# Syndrome 30 is an ACK, and 96 a sequence NAK.
a_capture_of_selective_repeat_decodes() {
	local options=("VERBENA_CAPTURE=$tmp/lossy.pcap" "VERBENA_FAULTS=$tmp/lossy.yaml"
		"VERBENA_DIR=$tmp/lossy" "VERBENA_ADDRESS=$other")
	local server=("${server[@]}" "${options[@]}") client=("${client[@]}" "${options[@]}")
	printf 'events: [{loss: 2%%}, {reorder: 2%%}]\n' >"$tmp/lossy.yaml"
	pair ibv_rc_pingpong -g 0 -e -m 1024 -s 50000 -n 10
	tshark -r "$tmp/lossy.pcap" -T fields -e infiniband.bth.opcode -e infiniband.aeth.syndrome \
		-e _ws.malformed 2>/dev/null | sort -u >"$tmp/decoded.log"
	[[ $(xargs <"$tmp/decoded.log") == '0 1 17 30 17 96 2' ]] ||
		fail "tshark did not find SENDs, ACKs and sequence NAKs alone"
}

one_ends_capture_has_both_directions() {
	local client=("${client[@]}" "VERBENA_CAPTURE=$tmp/one.pcap")
	pair ibv_ud_pingpong -g 0 -e -s 100 -n 10
	(($(count_packets "$tmp/one.pcap" 'infiniband.bth.opcode == 100') == 20)) || fail "not 20"
}

a_capture_spares_a_file_of_another_kind() {
	as-user sh -c "echo precious >$tmp/notes"
	serve tcp ibv_rc_pingpong -g 0 -p "$port"
	local client=("${client[@]}" "VERBENA_CAPTURE=$tmp/notes")
	refused 'notes is not a capture' ibv_rc_pingpong -g 0 -p "$port" "$address"
	[[ $(<"$tmp/notes") == precious ]] || fail "the file was changed"
}

works_on_a_kernel_without() {
	local server=("${server[@]}" "${lesser[@]}" "VB_LESSER=$1") errors
	local client=("${server[@]}")
	errors=$(counter send_err "${server[@]}")
	pair ibv_rc_pingpong -g 0 -e -c -m 4096 -s 300000 -n 10
	! grep -q 'invalid data' "$tmp/server.log" || fail "wrong data"
	(($(counter send_err "${server[@]}") == errors)) || fail "sending failed"
	(($(counter rx_icrc_errors "${server[@]}") == 0)) || fail "wrong ICRCs"
}

a_thousand_qps_share_a_small_buffer() {
	local server=("${server[@]}" "${lesser[@]}" VB_LESSER=buffers)
	local client=("${server[@]}")
	pair "$1" -F -q 1000 -t 4 -n 8 -s 8192 -u 18
}

shared_memory_and_the_wire_mix() {
	local server=(as-user env "VERBENA_ADDRESS=$loopback" "VB_OTHER_ADDRESS=$other")
	run_suite wire_suite
}

check names_the_owner_of_a_port_in_use
check refuses_a_second_hub_on_an_address
check names_an_unknown_interface
port=0 keep_hub "${server[@]}"
check many_processes_share_an_address
check a_shared_capture_has_each_packet_once
check a_capture_of_selective_repeat_decodes
check one_ends_capture_has_both_directions
check a_capture_spares_a_file_of_another_kind
check works_on_a_kernel_without options
check works_on_a_kernel_without offload
check a_thousand_qps_share_a_small_buffer ib_write_bw
check a_thousand_qps_share_a_small_buffer ib_read_bw
check shared_memory_and_the_wire_mix
