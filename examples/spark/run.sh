#!/usr/bin/env bash
# A standalone Spark cluster under --rsockets: the master and the driver on one host, and an executor
# on each of two more. They shuffle records, and the result must equal that of a local run.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

# The job waits for both executors, and a task that fails is not tried again.
configure() {
	cat >spark-defaults.conf <<-END
		spark.cores.max 2
		spark.scheduler.minRegisteredResourcesRatio 1
		spark.scheduler.maxRegisteredResourcesWaitingTime 180s
		spark.task.maxFailures 1
		spark.shuffle.io.maxRetries 0
		spark.shuffle.readHostLocalDisk false
		spark.ui.enabled false
		spark.master.rest.enabled false
		spark.local.dir $work
		spark.driver.extraJavaOptions $java_options
		spark.executor.extraJavaOptions $java_options
	END
	export SPARK_CONF_DIR=$work SPARK_WORKER_DIR=$work/executors SPARK_DAEMON_JAVA_OPTS=$java_options
	export SPARK_SCALA_VERSION=2.13
}

# daemon N CLASS ARGUMENT...
daemon() {
	on "$1" "$SPARK_HOME/bin/spark-class" "org.apache.spark.deploy.$2" --host "$(host "$1")" "${@:3}" \
		>"daemon$1.log" 2>&1 &
}

job() {
	local master=spark://host0:7077
	daemon 0 master.Master
	await "the master" grep -qs ALIVE daemon0.log
	for n in 1 2; do daemon "$n" worker.Worker --cores 1 --memory 1g "$master"; done
	"$SPARK_HOME/bin/spark-submit" --class Shuffle shuffle.jar "$master" "$(by_size 16 800)" 2>driver.log
}

need_spark
configure
javac -proc:none -cp "$SPARK_HOME/jars/*" -d classes "$here/Shuffle.java"
jar -cf shuffle.jar -C classes .
# Each executor finds half of its records on its own disk.
on_cluster 3 job $(($(by_size 16 800) * 400000)) --rsockets
