#include "device/regions.h"

#include "core/access.h"
#include "memory/zero_copy.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PEER_RIGHTS (VB_ACCESS_WRITING | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND)

struct vb_regions {
	struct vb_device *device;
	struct vb_exporter exporter;
	struct vb_timer work;
};

static struct vb_exporter *exporter_of(const struct vb_mr *mr)
{
	return &vb_device_of(mr->pd->hca)->regions->exporter;
}

static bool uses_shared_memory(const struct vb_device *device)
{
	enum vb_kind kind = device->nic.hca.kind;

	return kind != VB_KIND_IWARP && !(kind == VB_KIND_ROCE && device->nic.config->wire);
}

static void work(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	struct vb_regions *regions = vb_container_of(timer, struct vb_regions, work);
	const struct vb_nic *nic = &regions->device->nic;
	bool on_worker = gettid() == vb_load(&nic->ipc->self.block->thread);
	vb_time delay = vb_zero_copy_work(&regions->exporter, !on_worker);

	if (delay != VB_NEVER)
		vb_timer_set(&nic->loop->timers, timer, vb_now() + delay);
}

int vb_regions_open(struct vb_device *device)
{
	struct vb_regions *regions = device->regions = calloc(1, sizeof(*regions));

	if (!regions)
		return -ENOMEM;
	regions->device = device;
	regions->work.fire = work;
	vb_zero_copy_open(&regions->exporter, device->nic.ipc,
			  uses_shared_memory(device) && device->nic.config->zero_copy);
	return 0;
}

void vb_regions_close(struct vb_device *device)
{
	if (!device->regions)
		return;
	vb_timer_cancel(&device->nic.loop->timers, &device->regions->work);
	vb_zero_copy_close(&device->regions->exporter);
	free(device->regions);
	device->regions = NULL;
}

void vb_regions_process_events(struct vb_device *device, bool exited)
{
	struct vb_regions *regions = device->regions;

	vb_zero_copy_sweep(&regions->exporter, exited);
	if (vb_zero_copy_has_work(&regions->exporter))
		vb_timer_set(&device->nic.loop->timers, &regions->work, vb_now());
}

void vb_regions_evict(struct vb_hca *hca, struct vb_qp_shared *qp)
{
	struct vb_regions *regions = vb_device_of(hca)->regions;

	if (regions)
		vb_zero_copy_evict(&regions->exporter, qp);
}

int vb_region_validate(const struct vb_region *region)
{
	bool writing = region->access & (VB_ACCESS_WRITING | IBV_ACCESS_MW_BIND);
	int err = vb_region_check(region), protection;

	if (err || (region->access & IBV_ACCESS_ON_DEMAND))
		return err;
	protection = vb_maps_protection(
		(struct vb_range){ region->addr, region->addr + region->length });
	/* Without /proc, touching the pages is the only way to find out. */
	if (protection < 0 && protection != -EFAULT)
		return vb_page_in(region->addr, region->length, writing) ? 0 : -EFAULT;
	if (protection < 0 || !(protection & (writing ? PROT_WRITE : PROT_READ)))
		return vb_refuse(EFAULT, "cannot register %llu bytes at %#llx: not all are %s",
				 (unsigned long long)region->length,
				 (unsigned long long)region->addr,
				 writing ? "writable" : "readable");
	return 0;
}

static enum vb_map_status first_status(const struct vb_mr *mr)
{
	const struct vb_device *device = vb_device_of(mr->pd->hca);

	if (!uses_shared_memory(device))
		return VB_MAP_NO_NEED;
	if (!device->nic.config->zero_copy)
		return VB_MAP_SWITCHED_OFF;
	if (mr->entry->access & IBV_ACCESS_ON_DEMAND)
		return VB_MAP_ON_DEMAND;
	return mr->entry->access & PEER_RIGHTS ? VB_MAP_COLD : VB_MAP_NO_NEED;
}

static void offer_to_peers(struct vb_mr *mr)
{
	vb_zero_copy_add(exporter_of(mr), mr, first_status(mr));
	vb_zero_copy_offer(exporter_of(mr), mr,
			   vb_device_of(mr->pd->hca)->nic.config->zero_copy_eager);
}

static int withdraw(struct vb_mr *mr)
{
	int err = vb_mr_revoke(mr);

	if (err)
		return err;
	vb_zero_copy_remove(exporter_of(mr), mr);
	vb_cqs_scatter_early(mr->pd->hca);
	vb_zero_copy_forget(exporter_of(mr), mr);
	return 0;
}

int vb_region_register(struct vb_mr *mr, struct vb_pd *pd, const struct vb_region *region)
{
	int err = vb_mr_init(mr, pd, region);

	if (!err)
		offer_to_peers(mr);
	return err;
}

int vb_region_change(struct vb_mr *mr, struct vb_pd *pd, const struct vb_region *region)
{
	int err = withdraw(mr);

	if (err)
		return err;
	vb_mr_renew(mr, pd, region);
	offer_to_peers(mr);
	return 0;
}

int vb_region_deregister(struct vb_mr *mr)
{
	int err = withdraw(mr);

	if (!err)
		vb_mr_fini(mr);
	return err;
}

void vb_region_await_peers(struct vb_device *device)
{
	vb_regions_evict(&device->nic.hca, NULL);
}
