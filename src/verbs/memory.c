/* Memory regions and windows. */
#include "core/mem_op.h"
#include "device/regions.h"
#include "util/log.h"
#include "verbs/exports.h"
#include "verbs/sharing.h"
#include "verbs/valgrind.h"

#include <unistd.h>

struct verbs_mr {
	struct ibv_mr ibv;
	struct vb_object object;
	struct vb_mr mr;
	struct vb_region region;
	uint32_t *dm_users; /* of the device memory that it lies in, if any */
};

struct verbs_mw {
	struct ibv_mw ibv;
	struct vb_object object;
	struct vb_mw mw;
};

static int destroy_mr(struct vb_object *object)
{
	struct verbs_mr *mr = object->memory;
	int err = vb_region_deregister(&mr->mr);

	if (!err && mr->dm_users)
		--*mr->dm_users;
	return err;
}

/* For a record that has no region behind it: one that was imported, or has been ended. */
static int destroy_record(struct vb_object *object VB_UNUSED)
{
	return 0;
}

static bool describe_mr(struct vb_object *object, struct vb_description *description)
{
	const struct verbs_mr *mr = object->memory;

	if (object->imported)
		return false;
	*description = (struct vb_description){ .key = mr->mr.key, .length = mr->region.length };
	return true;
}

static bool mr_is_used(const struct vb_object *object)
{
	return !object->imported && vb_mr_has_window(&((struct verbs_mr *)object->memory)->mr);
}

static int end_mr(struct vb_object *object)
{
	int err = object->destroy(object);

	if (!err)
		object->destroy = destroy_record;
	return err;
}

/* Its owner tells nobody when it deregisters: the key just stops working. */
static const struct vb_sharing mr_sharing = { VB_SHARED_REGION, describe_mr, mr_is_used, end_mr };

static void set_region(struct verbs_mr *mr, const struct vb_region *region)
{
	mr->region = *region;
	if ((region->access & IBV_ACCESS_LOCAL_WRITE) && region->length != SIZE_MAX)
		vb_valgrind_expect_writes(vb_pointer(region->addr), region->length);
}

struct ibv_mr *vb_register_region(struct ibv_pd *ibv_pd, const struct vb_region *region,
				  uint32_t *dm_users)
{
	struct ibv_context *context = ibv_pd->context;
	struct vb_verbs_pd *pd = vb_pd_of(ibv_pd);
	struct verbs_mr *mr = vb_object_begin(context, "ibv_reg_mr", sizeof(*mr));
	int err;

	if (!mr)
		return NULL;
	err = VB_IS_VALID(pd, vb_context_of(context)->device) ? vb_region_validate(region)
							      : -EINVAL;
	if (!err)
		err = vb_region_register(&mr->mr, pd->pd, region);
	if (err)
		return vb_object_finish(context, mr, err);
	set_region(mr, region);
	mr->dm_users = dm_users;
	if (dm_users)
		++*dm_users;
	mr->ibv = (struct ibv_mr){
		.context = context,
		.pd = ibv_pd,
		.addr = dm_users ? NULL : vb_pointer(region->addr),
		.length = region->length,
		.handle = vb_object_add(&mr->object, context, mr, destroy_mr),
		.lkey = mr->mr.key,
		.rkey = mr->mr.key,
	};
	mr->object.sharing = &mr_sharing;
	vb_object_finish(context, mr, 0);
	if (vb_checking)
		vb_check_registered(&mr->object, &mr->ibv, region->iova, region->access);
	return &mr->ibv;
}

VB_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					  uint64_t iova, unsigned access)
{
	struct vb_region region = { (uintptr_t)addr, length, iova, access };

	if (!length)
		return vb_null_with_errno(vb_refuse(EINVAL, "a region is empty"));
	/* As on hardware, whose page tables translate whole pages. */
	if ((iova ^ region.addr) % (uint64_t)getpagesize())
		return vb_null_with_errno(
			vb_refuse(EINVAL, "a region's iova and address differ within a page"));
	return vb_register_region(pd, &region, NULL);
}

VB_EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length,
					 uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

VB_EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

VB_EXPORT int ibv_dereg_mr(struct ibv_mr *ibv)
{
	return vb_object_destroy(&((struct verbs_mr *)ibv)->object, __func__, ibv->handle);
}

VB_EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t handle)
{
	struct verbs_mr *mr = vb_object_begin(pd->context, __func__, sizeof(*mr));
	struct vb_description region;
	int err;

	if (!mr)
		return NULL;
	err = vb_sharing_find(vb_context_of(pd->context), &mr_sharing, handle, &region);
	if (err)
		return vb_object_finish(pd->context, mr, err);
	vb_object_add(&mr->object, pd->context, mr, destroy_record);
	vb_sharing_adopt(&mr->object, &mr_sharing, handle);
	mr->ibv = (struct ibv_mr){
		.context = pd->context,
		.pd = pd,
		.length = region.length,
		.handle = handle,
		.lkey = region.key,
		.rkey = region.key,
	};
	return vb_object_finish(pd->context, mr, 0);
}

VB_EXPORT void ibv_unimport_mr(struct ibv_mr *ibv)
{
	vb_object_unimport(&((struct verbs_mr *)ibv)->object);
}

static int reregister(struct verbs_mr *mr, struct vb_verbs_pd *pd, const struct vb_region *region)
{
	struct vb_device *device = mr->object.device;
	int err = vb_verb_lock(device, "ibv_rereg_mr");

	if (err)
		return err;
	err = VB_IS_VALID(mr, device) && VB_IS_VALID_IN(pd, &mr->object.context->verbs.context)
		      ? vb_region_validate(region)
		      : -EINVAL;
	if (!err)
		err = vb_region_change(&mr->mr, pd->pd, region);
	vb_verb_unlock(device);
	return err;
}

VB_EXPORT int ibv_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr,
			   size_t length, int access)
{
	struct verbs_mr *mr = (struct verbs_mr *)ibv;
	struct vb_region region = mr->region;
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;

	if (mr->dm_users || mr->object.destroy != destroy_mr ||
	    (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) || (moves && (!addr || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))) {
		errno = mr->object.imported ? EOPNOTSUPP : EINVAL;
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (moves)
		region = (struct vb_region){ (uintptr_t)addr, length, (uintptr_t)addr,
					     region.access };
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		region.access = (uint32_t)access;
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = ibv->pd;
	if (vb_checking)
		vb_check_reregistering(&mr->object);
	if (vb_positive_errno(reregister(mr, vb_pd_of(pd), &region)))
		return IBV_REREG_MR_ERR_CMD;
	set_region(mr, &region);
	ibv->pd = pd;
	ibv->addr = vb_pointer(region.addr);
	ibv->length = region.length;
	if (vb_checking)
		vb_check_registered(&mr->object, ibv, region.iova, region.access);
	return 0;
}

static int prefetch(struct vb_verbs_pd *pd, enum ibv_advise_mr_advice advice,
		    const struct ibv_sge *range)
{
	const struct vb_queue_mem_ref *mem_ref = &pd->object.device->nic.hca.mem_ref;
	const struct vb_key *entry = vb_queue_mem_key(mem_ref->queue_mem, range->lkey);
	bool writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	struct vb_access access = { pd->pd->id, 0,
				    VB_ACCESS_LOCAL | (writing ? IBV_ACCESS_LOCAL_WRITE : 0) };
	struct ibv_sge checked = *range;
	struct vb_span span;
	enum vb_cause cause;

	/* Checking a range of an on-demand region is what pages it in. */
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		checked.length = 0;
	cause = vb_key_check(mem_ref, access, &checked, &span);
	if (cause == VB_CAUSE_KEY)
		return vb_has_pd_peers(mem_ref) ? -EOPNOTSUPP : -ENOENT;
	if (!(entry->access & IBV_ACCESS_ON_DEMAND))
		return -EINVAL;
	if (cause == VB_CAUSE_DOMAIN || cause == VB_CAUSE_RIGHTS)
		return -EPERM;
	return cause ? -EFAULT : 0;
}

static int advise_mr(struct ibv_pd *ibv, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *ranges, uint32_t count)
{
	struct vb_verbs_pd *pd = vb_pd_of(ibv);
	int err = vb_verb_check(pd->object.device, "ibv_advise_mr");

	if (!err && advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		err = -EOPNOTSUPP;
	if (!err && (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH))
		err = -EINVAL;
	for (uint32_t i = 0; !err && i < count; i++)
		err = prefetch(pd, advice, &ranges[i]);
	return vb_positive_errno(err);
}

static int destroy_mw(struct vb_object *object)
{
	vb_mw_fini(&((struct verbs_mw *)object->memory)->mw);
	vb_region_await_peers(object->device);
	return 0;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *ibv_pd, enum ibv_mw_type type)
{
	struct ibv_context *context = ibv_pd->context;
	struct vb_verbs_pd *pd = vb_pd_of(ibv_pd);
	struct verbs_mw *mw = vb_object_begin(context, "ibv_alloc_mw", sizeof(*mw));
	int err;

	if (!mw)
		return NULL;
	err = VB_IS_VALID(pd, vb_context_of(context)->device) ? vb_mw_init(&mw->mw, pd->pd, type)
							      : -EINVAL;
	if (!err)
		mw->ibv = (struct ibv_mw){ context, ibv_pd, mw->mw.key,
					   vb_object_add(&mw->object, context, mw, destroy_mw),
					   type };
	return vb_object_finish(context, mw, err);
}

static int dealloc_mw(struct ibv_mw *ibv)
{
	return vb_object_destroy(&((struct verbs_mw *)ibv)->object, "ibv_dealloc_mw", ibv->handle);
}

void vb_memory_fill_ops(struct verbs_context *verbs)
{
	verbs->advise_mr = advise_mr;
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
