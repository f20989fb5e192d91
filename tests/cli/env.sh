#!/usr/bin/env bash
# What `verbena env` prints gives a shell the device, wherever Verbena and its files lie.
# shellcheck disable=SC2016 # the inner shells expand their own variables
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"
need ibv_devices jq
cd "$tmp"

# copy_to FOLDER
copy_to() {
	mkdir "$1"
	cp "$verbena" "$VB_BUILD/libverbena-preload.so" "$1"
}

for folder in plain 'with space' "it's \$HOME \"\`odd\`\" \\ é"; do
	copy_to "$folder"
	expect_match verbena0 "./$folder/verbena" run ibv_devices
	for shell in sh bash; do
		expect_output "4: RNIC $tmp/$folder/run" "$shell" -c '
			eval "$("./$1/verbena" env --device iwarp --dir "$1/run")"
			cd / && printf "%s %s" "$(cat /sys/class/infiniband/verbena0/node_type)" "$VERBENA_DIR"
		' "$shell" "$folder"
	done
done

copy_to a:b
expect_refusal 1 "without ':'" a:b/verbena env

ln -s plain/verbena link
expect_match "^export LD_PRELOAD='$tmp/plain/libverbena-preload.so'\$" ./link env

# Evaluating it again changes nothing.
expect_output "$("$verbena" env --wire)" bash -c 'eval "$("$1" env --wire)"; "$1" env' bash "$verbena"

mapfile -t settings < <("$verbena" env --plain --device ib)
expect_output InfiniBand env "${settings[@]}" cat /sys/class/infiniband/verbena0/ports/1/link_layer
expect_refusal 2 'line break' "$verbena" env --plain --dir $'two\nlines'

"$verbena" env --json --recovery strict >"$tmp/json"
expect_json '.VERBENA_RECOVERY == "strict" and (.LD_PRELOAD | endswith("/libverbena-preload.so"))'
expect_json 'has("VERBENA_ADDRESS") | not'

expect_refusal 2 "not 'mlx5'" "$verbena" env --device mlx5
expect_refusal 1 'missing.yaml' "$verbena" env --faults missing.yaml
expect_refusal 2 "unexpected argument 'ls'" "$verbena" env ls
