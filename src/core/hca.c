#include "core/hca.h"

#include "core/qp.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

/* The slots of a table that takes at most an eighth of the queue memory. */
static uint32_t table_slots(uint64_t queue_mem_size, size_t entry_size, uint32_t most)
{
	while (most * entry_size > queue_mem_size / 8)
		most /= 2;
	return most;
}

/* Newton's method doubles the correct bits each round, from three. */
static uint32_t inverse_of_odd(uint32_t odd)
{
	uint32_t inverse = odd;

	for (int round = 0; round < 4; round++)
		inverse *= 2 - odd * inverse;
	return inverse;
}

static void lay_out(struct vb_hca *hca, struct vb_queue_mem *queue_mem, uint64_t size)
{
	uint64_t used = sizeof(*queue_mem);

	queue_mem->size = size;
	queue_mem->owner = hca->mem_ref.self;
	queue_mem->key_multiplier = (uint32_t)vb_random_next(&hca->random) | 1;
	queue_mem->key_slots = table_slots(size, sizeof(struct vb_key), VB_MAX_KEYS);
	queue_mem->qp_slots = table_slots(size, sizeof(struct vb_qp_shared), VB_QPS_PER_SLOT);
	queue_mem->keys = (vb_offset)(used / VB_CACHE_LINE);
	used += queue_mem->key_slots * sizeof(struct vb_key);
	queue_mem->qps = (vb_offset)(used / VB_CACHE_LINE);
	used += queue_mem->qp_slots * sizeof(struct vb_qp_shared);
	/* At most a quarter in all, and 32 KiB each at the full size. */
	queue_mem->payload_bytes = (uint32_t)vb_pow2_ceil(size / 8 / queue_mem->qp_slots + 1);
	used = vb_align_up(used, queue_mem->payload_bytes);
	queue_mem->payloads = (vb_offset)(used / VB_CACHE_LINE);
	used += (uint64_t)queue_mem->qp_slots * queue_mem->payload_bytes;
	hca->arena = (struct vb_arena){ .queue_mem = queue_mem, .used = used };
	hca->key_inverse = inverse_of_odd(queue_mem->key_multiplier);
}

int vb_hca_init(struct vb_hca *hca, uint64_t size)
{
	struct vb_queue_mem *queue_mem = hca->mem_ref.queue_mem;
	int err;

	if (size < 256 * 1024)
		return vb_fail(EFBIG, "a device needs 256 KiB of shared memory");
	lay_out(hca, queue_mem, size);
	vb_list_init(&hca->cqs);
	vb_list_init(&hca->windows);
	vb_list_init(&hca->zombies);
	if (!hca->active_mtu)
		hca->active_mtu = IBV_MTU_4096;
	if (!hca->pkey_count)
		hca->pkeys[hca->pkey_count++] = VB_DEFAULT_PKEY;

	hca->qps = calloc(queue_mem->qp_slots, sizeof(*hca->qps));
	err = vb_slots_init(&hca->key_slots, 1, queue_mem->key_slots);
	err |= vb_slots_init(&hca->qp_slots, VB_MIN(VB_FIRST_QP_SLOT, queue_mem->qp_slots / 4),
			     queue_mem->qp_slots);
	if (hca->qps && !err)
		return 0;
	vb_hca_fini(hca);
	return -ENOMEM;
}

void vb_hca_fini(struct vb_hca *hca)
{
	struct vb_list *zombie;

	while ((zombie = vb_list_pop(&hca->zombies)))
		free(zombie);
	vb_slots_fini(&hca->key_slots);
	vb_slots_fini(&hca->qp_slots);
	free(hca->qps);
	hca->qps = NULL;
}

struct vb_qp *vb_hca_find_qp(const struct vb_hca *hca, uint32_t qpn)
{
	struct vb_qp *qp = hca->qps[qpn & (hca->mem_ref.queue_mem->qp_slots - 1)];

	return qp && qp->qpn == qpn ? qp : NULL;
}

int vb_path_init(struct vb_path *path, struct vb_hca *hca, const struct ibv_ah_attr *attr)
{
	if (attr->port_num != VB_PORT)
		return vb_refuse(EINVAL, "an address names port %u; there is only port 1",
				 attr->port_num);
	/* A newcomer's first mistake; but a test of bad addresses may make it often. */
	if (hca->kind == VB_KIND_ROCE && !attr->is_global) {
		if (!hca->warned_of_gid)
			vb_warn("RoCE addresses need a GID: set is_global, which for the "
				"pingpongs is '-g 0'");
		hca->warned_of_gid = true;
		return -EINVAL;
	}
	*path = (struct vb_path){
		.dlid = hca->kind == VB_KIND_IB ? attr->dlid : 0,
		.sl = attr->sl & 0xf,
		.global = attr->is_global,
	};
	if (attr->is_global) {
		memcpy(&path->dest, &attr->grh.dgid, sizeof(path->dest));
		path->flow_label = attr->grh.flow_label & 0xfffff;
		path->traffic_class = attr->grh.traffic_class;
		path->hop_limit = attr->grh.hop_limit;
	}
	return hca->ops->resolve(hca, attr, path);
}
