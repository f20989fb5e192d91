#include "device/regions.h"

#include "core/access.h"
#include "memory/extents.h"
#include "memory/maps.h"
#include "memory/quiesce.h"
#include "util/log.h"

#include <errno.h>

int vb_region_validate(const struct vb_region *region)
{
	bool writing = region->access & (VB_ACCESS_WRITING | IBV_ACCESS_MW_BIND);
	struct vb_survey survey;
	int err = vb_region_check(region);

	if (err || (region->access & IBV_ACCESS_ON_DEMAND))
		return err;
	/* Without /proc, touching the pages is the only way to find out. */
	if (vb_maps_survey(region->addr, region->addr + region->length, &survey) < 0)
		return vb_page_in(region->addr, region->length, writing) ? 0 : -EFAULT;
	if (!survey.mapped || !(writing ? survey.writable : survey.readable))
		return vb_refuse(EFAULT, "cannot register %llu bytes at %#llx: not all are %s",
				 (unsigned long long)region->length,
				 (unsigned long long)region->addr,
				 writing ? "writable" : "readable");
	return 0;
}

static void offer_to_peers(struct vb_mr *mr)
{
	const struct vb_device *device = vb_device_of(mr->pd->hca);
	enum vb_kind kind = device->nic.hca.kind;

	if (kind == VB_KIND_IWARP || (kind == VB_KIND_ROCE && device->nic.config->wire))
		vb_store(&mr->entry->map_status, VB_MAP_NO_NEED);
	else if (!device->nic.config->zero_copy)
		vb_store(&mr->entry->map_status, VB_MAP_SWITCHED_OFF);
	else
		vb_extents_add(mr, VB_OWN_THREADS);
}

static int withdraw(struct vb_mr *mr)
{
	int err = vb_mr_revoke(mr);

	if (err)
		return err;
	vb_extents_remove(mr, VB_OWN_THREADS);
	vb_cqs_scatter_early(mr->pd->hca);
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
	if (!vb_quiesce(&device->nic.hca.mem_ref, true))
		vb_extents_demote(0, UINT64_MAX, VB_OWN_THREADS);
}
