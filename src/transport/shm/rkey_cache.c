#include "transport/shm/rkey_cache.h"

VB_OUT_OF_LINE void vb_rkey_cache_learn(struct vb_rkey_cache *rkey_cache,
					struct vb_peer_route *route, struct vb_qp_shared *target,
					uint32_t rkey, uint64_t epoch)
{
	const struct vb_peer *peer = route->peer;
	const struct vb_key *entry = vb_queue_mem_key(peer->mem_ref.queue_mem, rkey);
	const struct vb_mapping *mapping = route->mappings; /* which the request has used, if any */
	uint32_t rights = vb_key_access(entry) & target->access;
	uint64_t start, end;

	rkey_cache->operations = 0;
	/* A window can be invalidated by anyone at any time, and the epoch does not follow that. */
	if (!mapping->length || !vb_mapping_is_open(mapping) || entry->kind != VB_KEY_REGION ||
	    target->type == IBV_QPT_XRC_RECV || (vb_key_access(entry) & VB_ACCESS_HOLED))
		return;
	start = VB_MAX(entry->addr, mapping->addr);
	end = VB_MIN(entry->addr + entry->length, mapping->addr + mapping->length);
	if (start >= end)
		return;
	*rkey_cache = (struct vb_rkey_cache){
		.self = peer->mem_ref.self,
		.remote = { rkey, entry->iova + (start - entry->addr), end - start,
			    vb_mapping_address(mapping, start), &peer->mem_ref.queue_mem->epoch,
			    epoch },
		.target = target,
		.life = &peer->block->life,
	};
	if (rights & IBV_ACCESS_REMOTE_WRITE)
		rkey_cache->operations |= 1 << VB_OP_WRITE;
	if ((rights & IBV_ACCESS_REMOTE_READ) && target->max_dest_rd_atomic)
		rkey_cache->operations |= 1 << VB_OP_READ;
	vb_store(&target->has_rkey_cache, true);
}

VB_OUT_OF_LINE void vb_rkey_cache_learn_lkey(struct vb_rkey_cache *rkey_cache,
					     const struct vb_queue_mem *own, uint32_t lkey)
{
	const struct vb_key *entry = vb_queue_mem_key(own, lkey);
	uint64_t epoch = atomic_load(&own->epoch);
	uint32_t rights = vb_key_access(entry);

	if (!vb_key_is_live(own, lkey) || (rights & (IBV_ACCESS_ON_DEMAND | VB_ACCESS_HOLED)))
		return;
	rkey_cache->local = (struct vb_translation){ lkey,	    entry->iova,
						     entry->length, vb_pointer(entry->addr),
						     &own->epoch,   epoch };
	if (!(rights & IBV_ACCESS_LOCAL_WRITE))
		rkey_cache->operations &= ~(1U << VB_OP_READ);
}
