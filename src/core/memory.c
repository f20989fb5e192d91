#include "core/memory.h"

#include "core/mem_op.h"
#include "util/log.h"

#include <errno.h>

#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define REGION_RIGHTS                                                                              \
	(REMOTE_RIGHTS | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |     \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | VB_ACCESS_FLUSH_GLOBAL |                      \
	 VB_ACCESS_FLUSH_PERSISTENT)
/* Hints, such as relaxed ordering, that a device may ignore. */
#define OPTIONAL_RIGHTS 0x3ff00000u
#define KEY_SPARE_BITS (24 - VB_KEY_INDEX_BITS)

void vb_pd_init(struct vb_pd *pd, struct vb_hca *hca, uint32_t id)
{
	*pd = (struct vb_pd){ .hca = hca, .id = id };
}

static bool is_of_pd_peer(const struct vb_pd *pd, uint32_t key)
{
	struct vb_queue_mem_ref *mem_ref = &pd->hca->mem_ref;
	struct vb_mem_op look = { .access.pd = pd->id, .range.lkey = key };

	return vb_has_pd_peers(mem_ref) && !vb_key_is_unknown(vb_mem_op_run(mem_ref, &look, NULL));
}

static uint32_t random_key(struct vb_hca *hca, uint32_t slot)
{
	uint64_t noise = vb_random_next(&hca->random);
	uint32_t scrambled = slot << KEY_SPARE_BITS | (uint32_t)(noise >> (64 - KEY_SPARE_BITS));

	return (scrambled * hca->key_inverse) << 8 | (uint8_t)noise;
}

/* Takes a slot, and makes up a key that leads to it. */
static struct vb_key *take_key(struct vb_pd *pd, enum vb_key_kind kind, uint32_t *key)
{
	struct vb_hca *hca = pd->hca;
	int slot = vb_slots_take(&hca->key_slots);
	struct vb_key *entry;

	if (slot < 0)
		return NULL;
	do
		*key = random_key(hca, (uint32_t)slot);
	while (is_of_pd_peer(pd, *key));
	entry = vb_queue_mem_key(hca->mem_ref.queue_mem, *key);
	entry->kind = (uint8_t)kind;
	entry->pd = pd->id;
	entry->qpn = entry->region = 0;
	vb_store(&hca->mem_ref.queue_mem->keys_used, hca->key_slots.used);
	pd->users++;
	return entry;
}

static void return_key(struct vb_pd *pd, struct vb_key *entry)
{
	struct vb_queue_mem *queue_mem = pd->hca->mem_ref.queue_mem;

	atomic_store(&entry->key, 0);
	entry->kind = VB_KEY_FREE;
	vb_slots_return(&pd->hca->key_slots, (uint32_t)(entry - vb_queue_mem_key(queue_mem, 0)));
	pd->users--;
}

int vb_region_check(const struct vb_region *region)
{
	uint32_t access = region->access;

	if (access & ~(REGION_RIGHTS | OPTIONAL_RIGHTS))
		return vb_refuse(EINVAL, "unknown access flags in %#x", access);
	if ((access & VB_ACCESS_WRITING) && !(access & IBV_ACCESS_LOCAL_WRITE))
		return vb_refuse(EINVAL, "remote write and atomic access need local write access");
	if (region->addr + region->length < region->addr)
		return vb_refuse(EINVAL, "a region wraps around the address space");
	return 0;
}

void vb_mr_renew(struct vb_mr *mr, struct vb_pd *pd, const struct vb_region *region)
{
	struct vb_key *entry = mr->entry;

	mr->pd->users--;
	mr->pd = pd;
	pd->users++;
	entry->pd = pd->id;
	entry->access = (region->access & REGION_RIGHTS) | VB_ACCESS_LOCAL;
	entry->addr = region->addr;
	entry->length = region->length;
	entry->iova = region->access & IBV_ACCESS_ZERO_BASED ? 0 : region->iova;
	vb_store_release(&entry->key, mr->key);
}

int vb_mr_init(struct vb_mr *mr, struct vb_pd *pd, const struct vb_region *region)
{
	int err = vb_region_check(region);

	if (err)
		return err;
	mr->pd = pd;
	mr->entry = take_key(pd, VB_KEY_REGION, &mr->key);
	if (!mr->entry)
		return vb_refuse(ENOMEM, "all memory keys are in use");
	vb_store(&mr->entry->map_status, VB_MAP_NO_NEED);
	vb_mr_renew(mr, pd, region);
	return 0;
}

bool vb_mr_has_window(const struct vb_mr *mr)
{
	vb_list_for_each(node, &mr->pd->hca->windows) {
		const struct vb_key *window = vb_container_of(node, struct vb_mw, link)->entry;

		if (vb_load_acquire(&window->key) && window->region == mr->key)
			return true;
	}
	return false;
}

int vb_mr_revoke(struct vb_mr *mr)
{
	if (vb_mr_has_window(mr))
		return vb_refuse(EBUSY, "a memory window is still bound to the region");
	if (mr->entry->access & IBV_ACCESS_LOCAL_WRITE)
		vb_store(&mr->pd->hca->leaving_key, vb_load(&mr->entry->key));
	/* A full fence: a responder either sees this, or is seen to hold its lock. */
	atomic_store(&mr->entry->key, 0);
	return 0;
}

void vb_mr_fini(struct vb_mr *mr)
{
	return_key(mr->pd, mr->entry);
}

int vb_mw_init(struct vb_mw *mw, struct vb_pd *pd, enum ibv_mw_type type)
{
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return vb_refuse(EINVAL, "there is no memory window of type %d", type);
	mw->pd = pd;
	mw->entry =
		take_key(pd, type == IBV_MW_TYPE_1 ? VB_KEY_WINDOW_1 : VB_KEY_WINDOW_2, &mw->key);
	if (!mw->entry)
		return vb_refuse(ENOMEM, "all memory keys are in use");
	vb_list_append(&pd->hca->windows, &mw->link);
	return 0;
}

void vb_mw_fini(struct vb_mw *mw)
{
	vb_list_remove(&mw->link);
	return_key(mw->pd, mw->entry);
}

/* IBTA volume 1, section 10.6.7.2. */
static bool region_admits(const struct vb_key *region, uint32_t pd, const struct vb_bind *bind)
{
	uint64_t offset = bind->addr - region->iova;

	if (vb_load_acquire(&region->key) != bind->region_key || region->kind != VB_KEY_REGION ||
	    region->pd != pd || !(region->access & IBV_ACCESS_MW_BIND))
		return false;
	if ((bind->access & VB_ACCESS_WRITING) && !(region->access & IBV_ACCESS_LOCAL_WRITE))
		return false;
	return offset <= region->length && bind->length <= region->length - offset;
}

bool vb_window_bind(const struct vb_pd *pd, uint32_t qpn, const struct vb_bind *bind)
{
	struct vb_queue_mem *queue_mem = pd->hca->mem_ref.queue_mem;
	struct vb_key *window = vb_queue_mem_key(queue_mem, bind->window_key);
	const struct vb_key *region = vb_queue_mem_key(queue_mem, bind->region_key);
	bool type_2 = window->kind == VB_KEY_WINDOW_2;

	if ((!type_2 && window->kind != VB_KEY_WINDOW_1) || window->pd != pd->id)
		return false;
	if (type_2 ? vb_load(&window->key) || !bind->length : bind->access & IBV_ACCESS_ZERO_BASED)
		return false;
	if (bind->length && !region_admits(region, pd->id, bind))
		return false;
	atomic_store(&window->key, 0);
	if (!bind->length)
		return true;
	window->access = (bind->access & REMOTE_RIGHTS) |
			 (vb_key_access(region) & (IBV_ACCESS_ON_DEMAND | VB_ACCESS_HOLED));
	window->qpn = type_2 ? qpn : 0;
	window->region = bind->region_key;
	window->iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->addr;
	window->length = bind->length;
	window->addr = region->addr + (bind->addr - region->iova);
	vb_store(&window->serial, vb_load(&region->serial));
	vb_store_release(&window->key, (bind->window_key & ~0xffu) | (bind->new_key & 0xff));
	return true;
}

VB_OUT_OF_LINE bool vb_window_invalidate(struct vb_queue_mem *queue_mem, uint32_t key, uint32_t pd,
					 uint32_t qpn)
{
	struct vb_key *window = vb_queue_mem_key(queue_mem, key);

	if (!key || vb_load_acquire(&window->key) != key || window->kind != VB_KEY_WINDOW_2 ||
	    window->pd != pd || (qpn && window->qpn != qpn))
		return false;
	return atomic_compare_exchange_strong(&window->key, &key, 0);
}
