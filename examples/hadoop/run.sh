#!/usr/bin/env bash
# Hadoop's RPC between two hosts, under --rsockets: blocks are stored and must come back whole.
# HDFS is left out, since neither Debian nor conda-forge has its daemons.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

job() {
	local java
	read -ra java <<<"java $java_options Blocks"
	on 1 "${java[@]}" serve "$(host 1)" 8020 >server.log 2>&1 &
	await "the server" grep -qs listening server.log
	"${java[@]}" use "$(host 1)" 8020 "$(by_size 20 500)" 2>client.log
}

need_spark
export CLASSPATH="$work:$SPARK_HOME/jars/*"
javac -proc:none -d . "$here/Blocks.java"
on_cluster 2 job $(($(by_size 20 500) * 2000000)) --rsockets
