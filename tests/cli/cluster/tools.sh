#!/usr/bin/env bash
# Debian's tools in a cluster, and a cluster of the largest size.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need prometheus-node-exporter pdsh mpirun socat ss rping tshark scp

# metric NAME: of host1's verbena0.
metric() {
	socat -t 60 - TCP:host1:9100,shut-none <<<$'GET /metrics HTTP/1.0\r\n\r' |
		awk -v name="node_infiniband_$1{device=\"verbena0\",port=\"1\"}" '$1 == name { printf "%d\n", $2 }'
}

has_counted() {
	(($(metric port_data_transmitted_bytes_total) >= 20000))
}

exports_metrics() {
	verbena on host1 -- prometheus-node-exporter --collector.disable-defaults \
		--collector.infiniband 2>"$tmp/exporter.log" &
	wait_until listens host1 9100
	expect_output 4 metric state_id
	expect_output 0 metric port_data_transmitted_bytes_total
	pings host1
	wait_until has_counted
}
inside exports_metrics

launches() {
	expect_output $'host1: host1\nhost2: host2' sort <(pdsh -w 'host[1-2]' hostname)
	expect_output $'host0\nhost1\nhost2' sort <(mpirun --host host0,host1,host2 hostname </dev/null)
}
inside launches --hosts 3

copies() {
	echo text >/dev/shm/sent
	scp -q /dev/shm/sent host1:/dev/shm/arrived
	expect_output text ssh host1 cat /dev/shm/arrived
	expect_refusal 255 'no subsystem but sftp' ssh -s host1 netconf
}
inside copies

inside 'pings host1' --capture both.pcap
expect_output $'10.88.0.1\n10.88.0.2' sort -u <(tshark -r both.pcap -Y infiniband -T fields -e ip.src 2>/dev/null)

reaches_all() {
	expect_output 128 wc -l < <(pdsh -w 'host[0-127]' 'ssh host127 true && hostname' | sort -u)
	pings host127
}
inside reaches_all --hosts 128
