#include "nvme/target/subsystem.h"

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
	int err = vb_nvme_disk_open(disk, config->paths[subsystem->disk_count], config->nqn,
				    config->read_only);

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

	assert(vb_list_empty(&subsystem->controllers));
	for (unsigned i = 0; i < subsystem->disk_count; i++) {
		int err = vb_nvme_disk_close(&subsystem->disks[i]);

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

void vb_nvme_sq_account(struct vb_nvme_sq *sq)
{
	for (size_t i = 0; i < VB_NVME_COUNTERS; i++) {
		if (sq->counters[i])
			atomic_fetch_add(&sq->subsystem->counters[i], sq->counters[i]);
		sq->counters[i] = 0;
	}
}

/* The admin thread alone changes the list of controllers, so it may walk it without the lock. */
static void raise_event(struct vb_nvme_subsystem *subsystem, enum vb_nvme_event_kind kind,
			unsigned disk_index)
{
	uint32_t switch_bit =
		kind == VB_NVME_EVENT_HEALTH ? NVME_SMART_CRIT_DEGRADED : NVME_CTRL_OAES_NA;

	vb_list_for_each(node, &subsystem->controllers) {
		struct vb_nvme_controller *controller =
			vb_container_of(node, struct vb_nvme_controller, link);

		if (controller->is_discovery || !vb_load(&controller->ready))
			continue;
		if (kind == VB_NVME_EVENT_NAMESPACES)
			controller->resized[disk_index] = true;
		if (vb_load(&controller->features[NVME_FEAT_FID_ASYNC_EVENT]) & switch_bit)
			controller->events_pending |= kind;
		vb_nvme_controller_announce(controller);
	}
}

void vb_nvme_subsystem_watch(struct vb_nvme_subsystem *subsystem)
{
	for (unsigned i = 0; i < subsystem->disk_count; i++) {
		struct vb_nvme_disk *disk = &subsystem->disks[i];

		if (vb_nvme_disk_resize(disk))
			raise_event(subsystem, VB_NVME_EVENT_NAMESPACES, i);
		if (vb_load(&disk->lost_writes) && !subsystem->critical_warning) {
			subsystem->critical_warning = NVME_SMART_CRIT_DEGRADED;
			raise_event(subsystem, VB_NVME_EVENT_HEALTH, i);
		}
	}
}
