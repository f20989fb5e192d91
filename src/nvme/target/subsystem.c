#include "nvme/target/subsystem.h"

#include "nvme/target/undo.h"
#include "util/assert.h"
#include "util/bytes.h"
#include "util/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static int check_config(const struct vb_nvme_target_config *config)
{
	int err = config->nqn ? vb_nvme_nqn_check(config->nqn, "subsystem name") : 0;

	for (unsigned i = 0; !err && i < config->allowed_host_count; i++)
		err = vb_nvme_nqn_check(config->allowed_hosts[i], "host name");
	if (err)
		return err;
	if (config->nqn && strcmp(config->nqn, VB_NVME_DISCOVERY_NQN) == 0)
		return vb_fail(EINVAL, "%s is reserved for discovery", config->nqn);
	if (config->path_count == 0 || config->path_count > VB_NVME_MAX_NAMESPACES)
		return vb_fail(EINVAL, "a target serves from 1 to %d disks",
			       VB_NVME_MAX_NAMESPACES);
	return 0;
}

static int add_disk(struct vb_nvme_subsystem *subsystem, const struct vb_nvme_target_config *config)
{
	struct vb_nvme_disk *disk = &subsystem->disks[subsystem->disk_count];
	int err = vb_nvme_disk_open(disk, config->paths[subsystem->disk_count], config);

	if (err)
		return err;
	subsystem->disk_count++;
	for (const struct vb_nvme_disk *other = subsystem->disks; other < disk; other++) {
		if (strcmp(other->path, disk->path) == 0) {
			vb_warn("%s is given twice", disk->path);
			return -EINVAL;
		}
	}
	return vb_nvme_disk_lock(disk);
}

static void choose_names(struct vb_nvme_subsystem *subsystem, const char *nqn)
{
	struct vb_nvme_uuid uuid = vb_nvme_uuid_derive("subsystem", NULL, subsystem->disks[0].path);

	if (nqn)
		snprintf(subsystem->nqn, sizeof(subsystem->nqn), "%s", nqn);
	else
		vb_nvme_nqn_from_uuid(subsystem->nqn, &uuid);
	uuid = vb_nvme_uuid_derive("serial", subsystem->nqn, "");
	snprintf(subsystem->serial, sizeof(subsystem->serial), "%016" PRIx64,
		 vb_get_be64(uuid.bytes));
}

static void add_port(struct vb_nvme_subsystem *subsystem, const struct vb_nvme_endpoint *address)
{
	struct vb_nvme_port *port = &subsystem->ports[subsystem->port_count++];

	port->id = (uint16_t)subsystem->port_count;
	port->address = *address;
	for (size_t i = 0; i < VB_LEN(port->ana_states); i++)
		vb_store(&port->ana_states[i], NVME_ANA_STATE_OPTIMIZED);
}

int vb_nvme_subsystem_open(struct vb_nvme_subsystem *subsystem,
			   const struct vb_nvme_target_config *config)
{
	int err = check_config(config);

	if (err)
		return err;
	*subsystem = (struct vb_nvme_subsystem){
		.disks = calloc(config->path_count, sizeof(*subsystem->disks)),
		.allowed_hosts = config->allowed_hosts,
		.allowed_host_count = config->allowed_host_count,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	vb_list_init(&subsystem->controllers);
	if (!subsystem->disks)
		return vb_fail(ENOMEM, "cannot make a subsystem");
	for (unsigned i = 0; i < config->listen_count; i++)
		add_port(subsystem, &config->listen[i]);
	while (!err && subsystem->disk_count < config->path_count)
		err = add_disk(subsystem, config);
	if (err)
		vb_nvme_subsystem_close(subsystem);
	else
		choose_names(subsystem, config->nqn);
	return err;
}

int vb_nvme_subsystem_close(struct vb_nvme_subsystem *subsystem)
{
	int result = 0;

	vb_assert(vb_list_empty(&subsystem->controllers));
	for (unsigned i = 0; i < subsystem->disk_count; i++) {
		int err;

		vb_nvme_undo_close(&subsystem->disks[i]);
		err = vb_nvme_disk_close(&subsystem->disks[i]);
		result = result ? result : err;
	}
	free(subsystem->disks);
	return result;
}

bool vb_nvme_subsystem_allows(const struct vb_nvme_subsystem *subsystem, const char *host_nqn)
{
	for (unsigned i = 0; i < subsystem->allowed_host_count; i++) {
		if (strcmp(subsystem->allowed_hosts[i], host_nqn) == 0)
			return true;
	}
	return subsystem->allowed_host_count == 0;
}

/* The bit of the Asynchronous Event Configuration feature by which a host asks for it. */
static uint32_t event_switch(enum vb_nvme_event_kind kind)
{
	if (kind == VB_NVME_EVENT_HEALTH)
		return NVME_SMART_CRIT_DEGRADED;
	return kind == VB_NVME_EVENT_ANA ? NVME_CTRL_OAES_ANA : NVME_CTRL_OAES_NA;
}

/*
 * To the controllers of `port`, or of any if that is NULL. The admin thread alone changes their
 * list, so it may walk it without the lock.
 */
static void raise_event(struct vb_nvme_subsystem *subsystem, const struct vb_nvme_port *port,
			enum vb_nvme_event_kind kind, unsigned disk_index)
{
	vb_list_for_each(node, &subsystem->controllers) {
		struct vb_nvme_controller *controller =
			vb_container_of(node, struct vb_nvme_controller, link);

		if (controller->is_discovery || !vb_load(&controller->ready) ||
		    (port && controller->port != port))
			continue;
		if (kind == VB_NVME_EVENT_NAMESPACES)
			controller->resized[disk_index] = true;
		if (vb_load(&controller->features[NVME_FEAT_FID_ASYNC_EVENT]) & event_switch(kind))
			controller->events_pending |= kind;
		vb_nvme_controller_announce(controller);
	}
}

void vb_nvme_subsystem_watch(struct vb_nvme_subsystem *subsystem)
{
	for (unsigned i = 0; i < subsystem->disk_count; i++) {
		struct vb_nvme_disk *disk = &subsystem->disks[i];

		if (vb_nvme_disk_resize(disk))
			raise_event(subsystem, NULL, VB_NVME_EVENT_NAMESPACES, i);
		if (vb_load(&disk->lost_writes) && !subsystem->critical_warning) {
			subsystem->critical_warning = NVME_SMART_CRIT_DEGRADED;
			raise_event(subsystem, NULL, VB_NVME_EVENT_HEALTH, i);
		}
	}
}

void vb_nvme_subsystem_set_ana(struct vb_nvme_subsystem *subsystem, struct vb_nvme_port *port,
			       uint32_t nsid, enum nvme_ana_state state)
{
	bool changed = false;

	for (unsigned i = 0; i < subsystem->disk_count; i++) {
		if ((nsid && nsid != i + 1) || vb_load(&port->ana_states[i]) == state)
			continue;
		vb_store(&port->ana_states[i], state);
		port->ana_changes[i]++;
		changed = true;
		vb_warn("namespace %u is now %s on %s", i + 1, vb_nvme_ana_state_name(state),
			port->address.text);
	}
	if (changed)
		raise_event(subsystem, port, VB_NVME_EVENT_ANA, 0);
}

int vb_nvme_subsystem_allow_power_cuts(struct vb_nvme_subsystem *subsystem)
{
	int err = 0;

	for (unsigned i = 0; i < subsystem->disk_count && !err; i++)
		err = subsystem->disks[i].read_only ? 0 : vb_nvme_undo_open(&subsystem->disks[i]);
	return err;
}

int vb_nvme_subsystem_lose_power(struct vb_nvme_subsystem *subsystem)
{
	int err = 0;

	for (unsigned i = 0; i < subsystem->disk_count; i++) {
		struct vb_nvme_disk *disk = &subsystem->disks[i];
		int64_t bytes = disk->undo ? vb_nvme_undo_roll_back(disk) : 0;

		disk->rolled_back = (uint64_t)VB_MAX(bytes, 0);
		if (bytes < 0)
			err = vb_fail((int)-bytes, "power cut: cannot take back all writes to %s",
				      disk->path);
		else if (bytes)
			vb_warn("power cut: CHANGED %s, where %" PRId64
				" bytes that were not flushed have their old contents again",
				disk->path, bytes);
		else
			vb_warn("power cut: %s had no write that was not flushed", disk->path);
	}
	return err;
}
