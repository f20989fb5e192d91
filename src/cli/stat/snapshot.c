#include "cli/stat/snapshot.h"

#include "cli/cluster/power.h"
#include "cli/cluster/sockets.h"
#include "hub/protocol/cm.h"
#include "hub/protocol/protocol.h"
#include "hub/protocol/rundir.h"
#include "util/log.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define NAME_OF(names, index) ((size_t)(index) < VB_LEN(names) ? (names)[index] : NULL)

struct survey {
	const struct vb_config *wanted;
	const char *host; /* NULL for all */
	bool by_kind, by_address, by_netdev, in_full;
	json_object *devices;
};

const char *vb_member_text(json_object *object, const char *key)
{
	const char *text = json_object_get_string(json_object_object_get(object, key));

	return text ? text : "-";
}

json_object *vb_member_at(json_object *object, const char *key, size_t index)
{
	json_object *array = json_object_object_get(object, key);

	return array ? json_object_array_get_idx(array, index) : NULL;
}

static void add_counters(json_object *parent, const uint64_t totals[VB_COUNTER_COUNT])
{
	json_object *counters = vb_json_object(parent, "counters");

	for (int i = 0; i < VB_COUNTER_COUNT; i++)
		vb_json_uint(counters, vb_counter_name((enum vb_counter)i), totals[i]);
}

static const char *type_name(uint8_t type)
{
	static const char *const names[] = {
		[IBV_QPT_RC] = "RC",
		[IBV_QPT_UC] = "UC",
		[IBV_QPT_UD] = "UD",
		[IBV_QPT_XRC_SEND] = "XRC_SEND",
		[IBV_QPT_XRC_RECV] = "XRC_RECV",
	};

	return type == VB_QPT_XRC_SRQ ? "XRC_SRQ" : NAME_OF(names, type);
}

static void add_path(json_object *entry, const struct vb_qp_shared *qp)
{
	static const char *const transports[] = {
		[VB_COPY_MAPPED] = "shm", [VB_COPY_CROSS_COPY] = "shm", [VB_COPY_RING] = "shm",
		[VB_COPY_ROCE] = "roce",  [VB_COPY_IWARP] = "iwarp",
	};
	static const char *const ways[] = {
		[VB_COPY_MAPPED] = "mapped",
		[VB_COPY_CROSS_COPY] = "cross-copy",
		[VB_COPY_RING] = "ring",
	};
	static const char *const reasons[] = {
		[VB_COPY_CROSS_COPY] = "the peer's region is not mapped",
		[VB_COPY_RING] =
			"the peer's region is not mapped, and the peer copies the message itself",
	};
	uint8_t copy_method = vb_load(&qp->stats.copy_method);
	bool connected = qp->dest_qpn != 0;

	vb_json_string(entry, "peer_address",
		       connected && !vb_addr_is_any(&qp->dest) ? vb_addr_format(&qp->dest).text
							       : NULL);
	vb_json_known_uint(entry, "peer_qpn", qp->dest_qpn);
	vb_json_string(entry, "transport", NAME_OF(transports, copy_method));
	vb_json_string(entry, "way", NAME_OF(ways, copy_method));
	vb_json_string(entry, "why_not_faster", NAME_OF(reasons, copy_method));
}

static void add_qp(json_object *qps, const struct vb_qp_shared *qp)
{
	static const char *const states[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };
	const struct vb_qp_stats *stats = &qp->stats;
	uint32_t qpn = vb_load(&qp->qpn), state = vb_load(&qp->state);
	json_object *entry;

	if (!qpn)
		return;
	entry = vb_json_object(qps, NULL);
	vb_json_uint(entry, "qpn", qpn);
	vb_json_string(entry, "type", type_name(qp->type));
	vb_json_string(entry, "state", NAME_OF(states, state));
	add_path(entry, qp);
	vb_json_uint(entry, "requests", vb_load(&stats->requests));
	vb_json_uint(entry, "bytes", vb_load(&stats->bytes));
	vb_json_uint(entry, "receives", vb_load(&qp->receives));
	vb_json_uint(entry, "retransmissions", vb_load(&stats->retransmissions));
	vb_json_known_uint(entry, "round_trip_ns", vb_load(&stats->round_trip));
}

static void add_access(json_object *entry, uint32_t access)
{
	static const struct {
		uint32_t bit;
		const char *name;
	} rights[] = {
		{ IBV_ACCESS_LOCAL_WRITE, "local-write" },
		{ IBV_ACCESS_REMOTE_READ, "read" },
		{ IBV_ACCESS_REMOTE_WRITE, "write" },
		{ IBV_ACCESS_REMOTE_ATOMIC, "atomic" },
		{ IBV_ACCESS_MW_BIND, "bind" },
		{ VB_ACCESS_FLUSH_GLOBAL | VB_ACCESS_FLUSH_PERSISTENT, "flush" },
	};
	json_object *list = vb_json_array(entry, "access");

	for (size_t i = 0; i < VB_LEN(rights); i++)
		if (access & rights[i].bit)
			vb_json_string(list, NULL, rights[i].name);
}

/* A key is all that a peer needs to use a region, so it is never shown. */
static void add_region(json_object *regions, const struct vb_key *key)
{
	enum vb_map_status map_status = vb_load(&key->map_status);
	json_object *entry;
	char address[24];

	if (!vb_load(&key->key) || key->kind != VB_KEY_REGION)
		return;
	entry = vb_json_object(regions, NULL);
	snprintf(address, sizeof(address), "0x%llx", (unsigned long long)key->addr);
	vb_json_string(entry, "address", address);
	vb_json_uint(entry, "length", key->length);
	add_access(entry, key->access);
	vb_json_bool(entry, "mapped", map_status == VB_MAP_MAPPED);
	vb_json_string(entry, "why_not_mapped",
		       map_status == VB_MAP_MAPPED ? NULL : vb_map_status_text(map_status));
}

static void add_queue_mem(json_object *entry, const struct vb_queue_mem *queue_mem, bool in_full)
{
	const struct vb_key *keys = vb_queue_mem_at(queue_mem, queue_mem->keys);
	uint32_t qps_used = vb_load_acquire(&queue_mem->qps_used);
	uint32_t keys_used = in_full ? vb_load_acquire(&queue_mem->keys_used) : 0;
	json_object *qps = vb_json_array(entry, "qps"), *regions = vb_json_array(entry, "regions");
	uint64_t totals[VB_COUNTER_COUNT] = { 0 };

	for (uint32_t slot = 0; slot < qps_used; slot++)
		add_qp(qps, vb_queue_mem_qp(queue_mem, slot));
	for (uint32_t slot = 0; slot < keys_used; slot++)
		add_region(regions, &keys[slot]);
	vb_queue_mem_sum_counters(queue_mem, totals);
	add_counters(entry, totals);
	vb_json_uint(entry, "longest_pause_ns", (uint64_t)vb_load(&queue_mem->longest_pause));
}

/* A program chooses its own name, and this one goes to terminals and into JSON. */
static void make_printable(char name[VB_PROGRAM_BYTES])
{
	name[VB_PROGRAM_BYTES - 1] = '\0';
	for (; *name; name++)
		if (!isprint((unsigned char)*name))
			*name = '?';
}

/* One that has just come or just gone is left out. */
static void add_process(json_object *processes, struct vb_hub_client *client,
			struct vb_process_info *info, bool in_full)
{
	const struct vb_queue_mem *queue_mem = NULL;
	struct vb_peer_info peer;
	json_object *entry;
	size_t size;

	if (vb_hub_client_find_peer(client, vb_process_slot(info->id), &peer))
		return;
	if (peer.id == info->id)
		queue_mem = vb_observe_queue_mem(peer.queue_mem_fd, &size);
	vb_close_all((int[]){ peer.queue_mem_fd, peer.doorbell_fd }, 2);
	if (!queue_mem)
		return;
	entry = vb_json_object(processes, NULL);
	make_printable(info->program);
	vb_json_uint(entry, "id", info->id);
	vb_json_known_uint(entry, "pid", (uint64_t)info->pid);
	vb_json_string(entry, "program", info->program);
	add_queue_mem(entry, queue_mem, in_full);
	munmap((void *)queue_mem, size);
}

static void add_endpoint(json_object *entry, const char *key, const struct vb_addr *address,
			 uint16_t port)
{
	bool ipv6 = !vb_addr_is_ipv4(address), known = port || !vb_addr_is_any(address);
	char text[64];

	snprintf(text, sizeof(text), "%s%s%s:%u", ipv6 ? "[" : "", vb_addr_format(address).text,
		 ipv6 ? "]" : "", port);
	vb_json_string(entry, key, known ? text : NULL);
}

static void add_connections(json_object *connections, struct vb_hub_client *client)
{
	struct vb_cma_connection *list = NULL;
	int count = vb_hub_client_connections(client, &list);

	for (int i = 0; i < count; i++) {
		json_object *entry = vb_json_object(connections, NULL);

		vb_json_known_uint(entry, "pid", (uint64_t)list[i].pid);
		vb_json_string(entry, "port_space", list[i].port_space);
		vb_json_string(entry, "state", list[i].state);
		add_endpoint(entry, "local", &list[i].local, list[i].local_port);
		add_endpoint(entry, "remote", &list[i].remote, list[i].remote_port);
		vb_json_known_uint(entry, "qpn", list[i].qpn);
		vb_json_known_uint(entry, "peer_qpn", list[i].remote_qpn);
	}
	if (count >= 0)
		free(list);
}

/* The name of the cluster's host that has the device, or NULL. For use until the next call. */
static const char *host_of(const struct vb_config *config)
{
	static struct vb_host_name name;
	unsigned host;
	int device;

	if (strcmp(config->dir, VB_CLUSTER_RUNDIR) != 0 ||
	    !vb_host_address_parse(&config->address, &host, &device))
		return NULL;
	name = vb_host_name(host, 0);
	return name.text;
}

static void add_port(json_object *device, const struct vb_port *port,
		     const struct vb_config *config)
{
	vb_json_string(device, "host", host_of(config));
	vb_json_string(device, "name", port->name);
	vb_json_string(device, "kind", vb_kind_name(config->kind));
	vb_json_string(device, "address", vb_addr_format(&config->address).text);
	vb_json_string(device, "netdev", port->netdev);
	vb_json_string(device, "state", port->up ? "active" : "down");
	vb_json_uint(device, "mtu", vb_mtu_bytes(port->active_mtu));
}

static bool is_wanted(const struct survey *survey, const struct vb_port *port,
		      const struct vb_config *config)
{
	const struct vb_config *wanted = survey->wanted;
	const char *host = host_of(config);

	if ((survey->by_kind && config->kind != wanted->kind) ||
	    (survey->host && (!host || strcmp(host, survey->host) != 0)))
		return false;
	for (unsigned i = 0; i < wanted->device_count; i++)
		if (survey->by_netdev
			    ? strcmp(wanted->devices[i].netdev, port->netdev) == 0
			    : vb_addr_equal(&wanted->devices[i].address, &config->address))
			return true;
	return !survey->by_address;
}

static int add_device(struct vb_hub_client *client, const struct vb_config *config, void *argument)
{
	const struct survey *survey = argument;
	struct vb_process_info infos[VB_SLOTS];
	uint64_t totals[VB_COUNTER_COUNT];
	json_object *device, *processes;
	struct vb_port port;
	int count, err;

	vb_hub_client_port(client, &port);
	if (!is_wanted(survey, &port, config))
		return 0;
	count = vb_hub_client_processes(client, infos);
	err = count < 0 ? count : vb_hub_client_counters(client, totals);
	if (err)
		return err == -EIO ? 0 : vb_fail(-err, "cannot ask the hub");
	device = vb_json_object(survey->devices, NULL);
	add_port(device, &port, config);
	vb_json_uint(device, "hub_pid", (uint64_t)infos[0].pid);
	add_counters(device, totals);
	processes = vb_json_array(device, "processes");
	for (int i = 1; i < count; i++)
		add_process(processes, client, &infos[i], survey->in_full);
	if (survey->in_full)
		add_connections(vb_json_array(device, "connections"), client);
	return 0;
}

static bool is_set(const char *variable)
{
	const char *text = getenv(variable);

	return text && *text;
}

static int in_order_of_hosts(const void *left, const void *right)
{
	json_object *a = *(json_object *const *)left, *b = *(json_object *const *)right;
	int order = strverscmp(vb_member_text(a, "host"), vb_member_text(b, "host"));

	return order ? order
		     : strverscmp(vb_member_text(a, "address"), vb_member_text(b, "address"));
}

json_object *vb_snapshot_take(const struct vb_config *config, const char *host, bool in_full)
{
	bool of_cluster = strcmp(config->dir, VB_CLUSTER_RUNDIR) == 0;
	int number = host ? vb_cluster_find_host(host) : 0;
	struct vb_host_name name = vb_host_name((unsigned)number, 0);
	struct survey survey = {
		.wanted = config,
		.host = host ? name.text : NULL,
		.by_kind = is_set("VERBENA_DEVICE"),
		.by_address = is_set("VERBENA_ADDRESS") || is_set("VERBENA_NETDEV"),
		/* Each host of a cluster has an eth0 of its own. */
		.by_netdev = of_cluster && !is_set("VERBENA_ADDRESS"),
		.in_full = in_full,
	};
	json_object *snapshot;

	if (number < 0)
		return NULL;
	snapshot = vb_json_document();
	vb_json_string(snapshot, "directory", config->dir);
	vb_power_describe(snapshot, survey.host);
	survey.devices = vb_json_array(snapshot, "devices");
	if (vb_hub_client_visit_all(config->dir, add_device, &survey) < 0) {
		json_object_put(snapshot);
		return NULL;
	}
	if (of_cluster)
		json_object_array_sort(survey.devices, in_order_of_hosts);
	return snapshot;
}

void vb_snapshot_print_device(json_object *device)
{
	if (json_object_object_get(device, "host"))
		printf("%s ", vb_member_text(device, "host"));
	printf("%s: %s at %s on %s, port %s, MTU %s, hub %s\n", vb_member_text(device, "name"),
	       vb_member_text(device, "kind"), vb_member_text(device, "address"),
	       vb_member_text(device, "netdev"), vb_member_text(device, "state"),
	       vb_member_text(device, "mtu"), vb_member_text(device, "hub_pid"));
}

void vb_snapshot_print_missing(json_object *snapshot)
{
	if (!vb_power_print(snapshot) && !vb_member_at(snapshot, "devices", 0))
		printf("No device is in use in %s.\n", vb_member_text(snapshot, "directory"));
}
