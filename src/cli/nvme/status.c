#include "cli/nvme/status.h"

#include <unistd.h>

static void add_counters(json_object *parent, const struct vb_nvme_stats *stats)
{
	static const char *const names[VB_NVME_LATENCY_SUM] = {
		[VB_NVME_READS] = "reads",
		[VB_NVME_BYTES_READ] = "read_bytes",
		[VB_NVME_WRITES] = "writes",
		[VB_NVME_BYTES_WRITTEN] = "written_bytes",
		[VB_NVME_FLUSHES] = "flushes",
		[VB_NVME_ZEROINGS] = "write_zeroes",
		[VB_NVME_DEALLOCATIONS] = "deallocations",
		[VB_NVME_ERRORS] = "errors",
		[VB_NVME_MEDIA_ERRORS] = "media_errors",
	};
	json_object *latency, *buckets;
	uint64_t count = 0;

	for (size_t i = 0; i < VB_LEN(names); i++)
		vb_json_uint(parent, names[i], vb_load(&stats->counters[i]));
	latency = vb_json_object(parent, "latency");
	buckets = vb_json_array(latency, "buckets");
	for (unsigned i = 0; i < VB_NVME_LATENCY_BUCKETS; i++) {
		json_object *bucket = vb_json_object(buckets, NULL);
		vb_time limit = vb_nvme_bucket_limit(i);

		count += vb_load(&stats->counters[VB_NVME_FIRST_BUCKET + i]);
		vb_json_known_uint(bucket, "at_most_ns", limit == VB_NEVER ? 0 : (uint64_t)limit);
		vb_json_uint(bucket, "count", count);
	}
	vb_json_uint(latency, "count", count);
	vb_json_uint(latency, "sum_ns", vb_load(&stats->counters[VB_NVME_LATENCY_SUM]));
}

static void add_port(json_object *entry, const struct vb_nvme_port *port, unsigned disk_count)
{
	json_object *states;

	vb_json_string(entry, "address", port->address.text);
	states = vb_json_array(entry, "ana_states");
	for (unsigned i = 0; i < disk_count; i++)
		vb_json_string(states, NULL, vb_nvme_ana_state_name(vb_load(&port->ana_states[i])));
}

static void add_namespace(json_object *entry, const struct vb_nvme_disk *disk, unsigned nsid)
{
	vb_json_uint(entry, "id", nsid);
	vb_json_string(entry, "path", disk->path);
	vb_json_uint(entry, "bytes", vb_load(&disk->blocks) << disk->block_shift);
	vb_json_uint(entry, "block_size", 1u << disk->block_shift);
	vb_json_uint(entry, "bytes_lost_in_power_cut", disk->rolled_back);
	add_counters(entry, &disk->stats);
}

static void add_controller(json_object *entry, const struct vb_nvme_controller *controller)
{
	vb_json_uint(entry, "id", controller->id);
	vb_json_string(entry, "host_nqn", controller->host_nqn);
	vb_json_string(entry, "host_address", controller->peer.text);
	vb_json_string(entry, "path", controller->port->address.text);
	add_counters(entry, &controller->stats);
}

json_object *vb_nvme_status_describe(const struct vb_nvme_subsystem *subsystem)
{
	json_object *status = json_object_new_object(), *list;

	vb_json_string(status, "nqn", subsystem->nqn);
	vb_json_uint(status, "pid", (uint64_t)getpid());
	list = vb_json_array(status, "paths");
	for (unsigned i = 0; i < subsystem->port_count; i++)
		add_port(vb_json_object(list, NULL), &subsystem->ports[i], subsystem->disk_count);
	list = vb_json_array(status, "namespaces");
	for (unsigned i = 0; i < subsystem->disk_count; i++)
		add_namespace(vb_json_object(list, NULL), &subsystem->disks[i], i + 1);
	list = vb_json_array(status, "controllers");
	vb_list_for_each(node, &subsystem->controllers) {
		const struct vb_nvme_controller *controller =
			vb_container_of(node, struct vb_nvme_controller, link);

		if (!controller->is_discovery)
			add_controller(vb_json_object(list, NULL), controller);
	}
	return status;
}
