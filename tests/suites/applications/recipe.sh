#!/usr/bin/env bash
# recipe.sh NAME [OPTION...]: runs a recipe of examples/ at its smallest size. The recipe itself
# checks the result, that RDMA carried it, and under --cut that the cuts struck.
# shellcheck source=../../lib/lib.sh
source "$(dirname "$0")/../../lib/lib.sh"

need_root
case $1 in
spark | hadoop) need micromamba ;;
smb-direct) need_linux_peer ;;
esac
"$root/examples/$1/run.sh" --small "${@:2}"
