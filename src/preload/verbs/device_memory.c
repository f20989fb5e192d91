/* "Device memory" is pages of ours, which the program reaches by copying. */
#include "preload/verbs/exports.h"
#include "util/log.h"

#include <sys/mman.h>

struct verbs_dm {
	union {
		struct ibv_dm ibv;
		char room_for_newer_headers[sizeof(struct ibv_dm) + 32];
	};
	struct vb_object object;
	struct verbs_dm *real; /* itself, unless it was imported */
	char *bytes;
	size_t length;
	uint32_t users;
};

/* Under the device's lock. */
static uint64_t device_memory_used;

/* Where a range of device memory lies, or NULL. */
static char *dm_range(const struct ibv_dm *ibv, uint64_t offset, size_t length)
{
	const struct verbs_dm *dm = ((const struct verbs_dm *)ibv)->real;

	return offset <= dm->length && length <= dm->length - offset ? dm->bytes + offset : NULL;
}

/* Hardware copies whole 32-bit words. */
static int check_dm_copy(const char *place, uint64_t offset, size_t length)
{
	return vb_positive_errno(!place ? -EFAULT : (offset | length) % 4 ? -EINVAL : 0);
}

static int copy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *data, size_t length)
{
	char *place = dm_range(dm, offset, length);
	int err = check_dm_copy(place, offset, length);

	if (!err)
		memcpy(place, data, length);
	return err;
}

static int copy_from_dm(void *data, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	const char *place = dm_range(dm, offset, length);
	int err = check_dm_copy(place, offset, length);

	if (!err)
		memcpy(data, place, length);
	return err;
}

static int destroy_dm(struct vb_object *object)
{
	struct verbs_dm *dm = object->memory;

	if (dm->users)
		return vb_refuse(EBUSY, "device memory is still registered or imported");
	if (dm->real != dm) {
		dm->real->users--;
		return 0;
	}
	munmap(dm->bytes, dm->length);
	device_memory_used -= dm->length;
	return 0;
}

static void add_dm(struct verbs_dm *dm, struct ibv_context *context, struct verbs_dm *real)
{
	vb_object_add(&dm->object, context, dm, destroy_dm);
	dm->real = real;
	dm->object.handle = real->object.handle;
	dm->ibv = (struct ibv_dm){ context, copy_to_dm, copy_from_dm, IBV_DM_MASK_HANDLE,
				   dm->object.handle };
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct verbs_dm *dm = vb_object_begin(context, "ibv_alloc_dm", sizeof(*dm));

	if (!dm)
		return NULL;
	if (attr->comp_mask || !attr->length || attr->log_align_req > 12)
		return vb_object_finish(context, dm, -EINVAL);
	if (attr->length > VB_MAX_DEVICE_MEMORY - device_memory_used)
		return vb_object_finish(context, dm,
					attr->length > VB_MAX_DEVICE_MEMORY ? -EINVAL : -ENOMEM);
	dm->length = attr->length;
	dm->bytes =
		mmap(NULL, dm->length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (dm->bytes == MAP_FAILED)
		return vb_object_finish(context, dm, -ENOMEM);
	device_memory_used += dm->length;
	add_dm(dm, context, dm);
	return vb_object_finish(context, dm, 0);
}

static int free_dm(struct ibv_dm *ibv)
{
	return vb_object_destroy(&((struct verbs_dm *)ibv)->object, "ibv_free_dm", ibv->handle);
}

VB_EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t handle)
{
	struct verbs_dm *dm = vb_object_begin(context, __func__, sizeof(*dm));
	struct vb_object *found;

	if (!dm)
		return NULL;
	found = vb_object_find(vb_context_of(context), handle, destroy_dm);
	if (found) {
		add_dm(dm, context, ((struct verbs_dm *)found->memory)->real);
		dm->real->users++;
	}
	return vb_object_finish(context, dm, found ? 0 : -ENOENT);
}

VB_EXPORT void ibv_unimport_dm(struct ibv_dm *ibv)
{
	struct verbs_dm *dm = (struct verbs_dm *)ibv;

	if (dm->real != dm)
		vb_object_destroy(&dm->object, __func__, dm->object.handle);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	struct vb_region region = { (uintptr_t)dm_range(dm, offset, length), length, 0, access };

	if (!region.addr || !(access & IBV_ACCESS_ZERO_BASED))
		return vb_null_with_errno(-EINVAL);
	return vb_register_region(pd, &region, &((struct verbs_dm *)dm)->real->users);
}

void vb_device_memory_fill_ops(struct verbs_context *verbs)
{
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}
