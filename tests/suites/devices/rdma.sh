#!/usr/bin/env bash
# iproute2's rdma, as an ordinary user.
# shellcheck source=../../cli/checks.sh
source "$(dirname "$0")/../../cli/checks.sh"
need rdma rping ibv_srq_pingpong ib_write_bw jq
drop_root
run=(as-user "$verbena" run --devices 2 --)

ask() {
	"${run[@]}" rdma -j "$@" >"$tmp/json"
}

expect_match '^link verbena0/1 state ACTIVE physical_state LINK_UP netdev lo' "${run[@]}" rdma link
expect_match '^link verbena0/1 subnet_prefix fe80:.* lid 1 .*ACTIVE' \
	as-user "$verbena" run --device ib rdma link
expect_match '^0: mlx5_0: node_type rnic ' as-user "$verbena" run --device iwarp --name mlx5_0 rdma dev
guid=$("${run[@]}" cat /sys/class/infiniband/verbena1/node_guid)
expect_match "^1: verbena1: node_type ca .* node_guid $guid " "${run[@]}" rdma dev
expect_match '^netns exclusive' "${run[@]}" rdma system
! "${run[@]}" rdma link delete verbena0 2>"$tmp/refusal" || fail "a device was deleted"
expect_match 'not supported' cat "$tmp/refusal"

spawn server "${run[@]}" rping -s -p 7471
server=$pid
wait_for_cm_listener "$server"
spawn client "${run[@]}" stdbuf -oL rping -c -v -a 127.1.0.1 -p 7471
client=$pid
wait_for_log client 'ping data'
ask resource
expect_json 'map([.ifname, .qp, .cq, .cm_id, .ctx]) == [["verbena0", 0, 0, 1, 0], ["verbena1", 2, 2, 3, 2]]'
ask resource show qp
expect_json 'flatten | length == 2 and .[0].lqpn == .[1].rqpn and .[0]["sq-psn"] == .[1]["rq-psn"]
	and all(.state == "RTS" and .type == "RC" and .comm == "rping")'
ask resource show cm_id
expect_json 'flatten | map(.state) | sort == ["CONNECT", "CONNECT", "LISTEN", "LISTEN"]'
ask resource show mr
expect_json 'flatten | length > 4 and all(.mrlen > 0 and .rkey == null)'
for kind in pd cq ctx; do
	expect_match "^dev verbena1 ${kind}n [0-9]+ .*comm rping" "${run[@]}" rdma resource show $kind
done
ask statistic
expect_json 'map(.rdma_sends > 0) == [false, true]'
stop "$client"

spawn shared "${run[@]}" stdbuf -oL ibv_srq_pingpong -g 0 -p "$(free_port)"
wait_for_log shared 'local address'
expect_match '^dev verbena0 srqn [0-9]+ type BASIC lqpn [0-9]+-[0-9]+ ' "${run[@]}" rdma resource show srq
as-user "$verbena" fault port down --nic verbena1 >/dev/null
expect_match '^link verbena1/1 state DOWN' "${run[@]}" rdma link
expect_match '^link verbena0/1 state ACTIVE' "${run[@]}" rdma link
stop "$pid"

# Far more than a socket's buffer holds.
port=$(free_port)
many=("${run[@]}" ib_write_bw -q 4000 -t 2 -s 8 -D 100 -p "$port")
spawn server "${many[@]}"
wait_for_port "$pid" "$port"
spawn client "${many[@]}" 127.0.0.1
lists_all_qps() {
	(($("${run[@]}" rdma resource show qp | grep -c 'comm ib_write_bw') == 8000))
}
wait_until lists_all_qps
