#!/usr/bin/env bash
# The options that give a program several devices, and what stock tools then see.
# shellcheck source=../../cli/checks.sh
source "$(dirname "$0")/../../cli/checks.sh"
need ibv_devices ibv_asyncwatch ibv_rc_pingpong ibstat stdbuf jq

class=/sys/class/infiniband

listed() {
	"$verbena" run "$@" -- ibv_devices | awk 'NR > 2 { print $1 }' | xargs
}

expect_output 'verbena0 verbena1 verbena2' listed --devices 3
expect_output 'mlx5_0 verbena1' listed --devices 2 --name mlx5_0
expect_output 'mlx5_0 mlx5_1' listed --name mlx5_0 --name mlx5_1
expect_output 'verbena0 verbena1' listed --address 127.0.0.1 --address 127.9.0.1
VERBENA_NAME=a,b,c expect_output d listed --name d
expect_output $'mlx5_0\nverbena1' "$verbena" run --devices 2 --name mlx5_0 ibstat -l
expect_output $'rdma_cm\nuverbs0\nuverbs1' "$verbena" run --devices 2 ls /dev/infiniband
expect_output mlx5_1 "$verbena" run --name mlx5_0,mlx5_1 cat ${class}_verbs/uverbs1/ibdev
expect_output 0000:0000:0000:0000:0000:ffff:7f01:0001 \
	"$verbena" run --devices 2 cat $class/verbena1/ports/1/gids/0
expect_match "^export VERBENA_NAME='a,b'" "$verbena" env --name a --name b

expect_refusal 2 'from 1 to 16' "$verbena" run --devices 17 true
expect_refusal 2 'would both have the address' "$verbena" run --netdev lo --netdev lo true
expect_refusal 2 'two devices would be called verbena1' "$verbena" run --devices 2 --name verbena1 true

# Programs of one host share its devices, and each sees only its own, under its own names.
spawn watcher "$verbena" run --name mlx5_0 --name mlx5_1 stdbuf -oL ibv_asyncwatch -d mlx5_1
wait_for_log watcher 'async event FD'
"$verbena" stat --json >"$tmp/json"
expect_json '[.devices[] | [.name, .address, (.processes | length)]] ==
	[["mlx5_0", "127.0.0.1", 0], ["mlx5_1", "127.1.0.1", 1]]'
expect_output verbena0 "$verbena" run ls $class
expect_output $'mlx5_0\nmlx5_1' "$verbena" run --name mlx5_0,mlx5_1 ls $class

# Another program's name for a device does not take a fault away from it.
"$verbena" fault port down --nic mlx5_1 >/dev/null
expect_output '1: DOWN' "$verbena" run --devices 2 cat $class/verbena1/ports/1/state
"$verbena" stat --json >"$tmp/json"
expect_json '[.devices[] | [.name, .state]] == [["mlx5_0", "active"], ["mlx5_1", "down"]]'
"$verbena" fault clear >/dev/null

port=$(free_port)
spawn server "$verbena" run --devices 2 -- ibv_rc_pingpong -d verbena1 -g 0 -n 20 -c -p "$port"
wait_for_port "$pid" "$port"
expect_match '^20 iters' "$verbena" run -- ibv_rc_pingpong -g 0 -n 20 -c -p "$port" 127.0.0.1
finish "$pid" || fail "the server on verbena1 failed"
