/* "Device memory" is a file of ours, which the program reaches by copying. Imports map it anew. */
#include "util/log.h"
#include "util/memfd.h"
#include "verbs/exports.h"
#include "verbs/sharing.h"

#include <sys/mman.h>
#include <unistd.h>

struct verbs_dm {
	union {
		struct ibv_dm ibv;
		char room_for_newer_headers[sizeof(struct ibv_dm) + 32];
	};
	struct vb_object object;
	char *bytes;
	int fd; /* open while `bytes` is mapped, since that is how zero copy finds the file */
	size_t length;
	uint32_t users;
	bool owns_file; /* the hub keeps it for importers, and it counts against the limit */
};

/* Under the device's lock. */
static uint64_t device_memory_used;

/* Where a range of device memory lies, or NULL. */
static char *dm_range(const struct ibv_dm *ibv, uint64_t offset, size_t length)
{
	const struct verbs_dm *dm = (const struct verbs_dm *)ibv;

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

static bool dm_is_used(const struct vb_object *object)
{
	return ((const struct verbs_dm *)object->memory)->users;
}

static int end_dm(struct vb_object *object)
{
	struct verbs_dm *dm = object->memory;

	if (dm->owns_file) {
		vb_hub_client_withdraw(object->device->nic.client,
				       VB_NAME_OF_DEVICE_MEMORY(dm->ibv.handle));
		device_memory_used -= dm->length;
	}
	dm->owns_file = false;
	return 0;
}

static int destroy_dm(struct vb_object *object)
{
	struct verbs_dm *dm = object->memory;

	if (dm->users)
		return vb_refuse(EBUSY, "device memory is still registered");
	if (dm->bytes) {
		munmap(dm->bytes, dm->length);
		if (!vb_hub_client_is_lost(dm->object.device->nic.client))
			close(dm->fd);
	}
	return end_dm(object);
}

static bool describe_dm(struct vb_object *object, struct vb_description *description)
{
	const struct verbs_dm *dm = object->memory;

	if (!dm->owns_file)
		return false;
	object->shared = true;
	*description = (struct vb_description){ .owner = object->device->nic.hca.mem_ref.self,
						.length = dm->length };
	return true;
}

static const struct vb_sharing dm_sharing = { VB_SHARED_DEVICE_MEMORY, describe_dm, dm_is_used,
					      end_dm };

/* `fd` is the file, which this takes over, or else a negative errno. */
static int map_dm(struct verbs_dm *dm, struct ibv_context *context, int fd)
{
	int err = VB_MIN(fd, 0);

	dm->ibv = (struct ibv_dm){ context, copy_to_dm, copy_from_dm, IBV_DM_MASK_HANDLE,
				   dm->object.handle };
	if (!err && !(dm->bytes = vb_memfd_map(fd, dm->length)))
		err = -ENOMEM;
	if (!err && !dm->object.imported)
		err = vb_hub_client_publish(dm->object.device->nic.client,
					    VB_NAME_OF_DEVICE_MEMORY(dm->object.handle), fd);
	dm->fd = fd;
	if (fd >= 0 && !dm->bytes)
		close(fd);
	if (err < 0)
		vb_object_drop(&dm->object);
	return VB_MIN(err, 0);
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct verbs_dm *dm = vb_object_begin(context, "ibv_alloc_dm", sizeof(*dm));
	int err;

	if (!dm)
		return NULL;
	if (attr->comp_mask || !attr->length || attr->log_align_req > 12)
		return vb_object_finish(context, dm, -EINVAL);
	if (attr->length > VB_MAX_DEVICE_MEMORY - device_memory_used)
		return vb_object_finish(
			context, dm,
			vb_refuse(attr->length > VB_MAX_DEVICE_MEMORY ? EINVAL : ENOMEM,
				  "the device has %d MiB of memory in all",
				  (int)(VB_MAX_DEVICE_MEMORY >> 20)));
	dm->length = attr->length;
	vb_object_add(&dm->object, context, dm, destroy_dm);
	dm->object.sharing = &dm_sharing;
	err = map_dm(dm, context, vb_memfd_create("verbena-device-memory", dm->length));
	if (!err) {
		dm->owns_file = true;
		device_memory_used += dm->length;
	}
	return vb_object_finish(context, dm, err);
}

static int free_dm(struct ibv_dm *ibv)
{
	return vb_object_destroy(&((struct verbs_dm *)ibv)->object, "ibv_free_dm", ibv->handle);
}

VB_EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t handle)
{
	struct verbs_dm *dm = vb_object_begin(context, __func__, sizeof(*dm));
	struct vb_description found;
	int err;

	if (!dm)
		return NULL;
	err = vb_sharing_find(vb_context_of(context), &dm_sharing, handle, &found);
	if (err)
		return vb_object_finish(context, dm, err);
	dm->length = found.length;
	vb_object_add(&dm->object, context, dm, destroy_dm);
	vb_sharing_adopt(&dm->object, &dm_sharing, handle);
	err = map_dm(dm, context,
		     vb_hub_client_fetch(dm->object.device->nic.client, found.owner,
					 VB_NAME_OF_DEVICE_MEMORY(handle)));
	return vb_object_finish(context, dm, err);
}

VB_EXPORT void ibv_unimport_dm(struct ibv_dm *ibv)
{
	vb_object_unimport(&((struct verbs_dm *)ibv)->object);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	struct vb_region region = { (uintptr_t)dm_range(dm, offset, length), length, 0, access };

	if (!region.addr || !(access & IBV_ACCESS_ZERO_BASED) ||
	    !vb_object_is_of(&((struct verbs_dm *)dm)->object, vb_context_of(pd->context)))
		return vb_null_with_errno(-EINVAL);
	return vb_register_region(pd, &region, &((struct verbs_dm *)dm)->users);
}

void vb_device_memory_fill_ops(struct verbs_context *verbs)
{
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}
