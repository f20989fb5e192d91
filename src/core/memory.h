/* Protection domains, memory regions and windows. All under the device's lock unless noted. */
#pragma once

#include "core/hca.h"

struct vb_pd {
	struct vb_hca *hca;
	uint32_t id;
	uint32_t users;	  /* it cannot go while there are any */
	uint64_t context; /* the identity of the one that it belongs to */
};

struct vb_mr {
	struct vb_pd *pd;
	struct vb_key *entry;
	uint32_t key; /* both lkey and rkey */
};

struct vb_mw {
	struct vb_pd *pd;
	struct vb_list link;
	struct vb_key *entry;
	uint32_t key; /* its first; binding changes the low byte */
};

struct vb_region {
	uint64_t addr, length, iova;
	uint32_t access;
};

struct vb_bind {
	uint64_t addr, length;
	uint32_t window_key, new_key, region_key;
	uint32_t access;
};

/* Those with the same id are one domain, in whichever process they are. */
void vb_pd_init(struct vb_pd *pd, struct vb_hca *hca, uint32_t id);

/* Checks the rights and the arithmetic, but not that the memory exists. */
int vb_region_check(const struct vb_region *region);

int vb_mr_init(struct vb_mr *mr, struct vb_pd *pd, const struct vb_region *region);

bool vb_mr_has_window(const struct vb_mr *mr);

/*
 * Stops the key from granting anything; -EBUSY while a window is bound to the region. A responder
 * in another process may still be copying: the caller waits for those before vb_mr_fini.
 */
int vb_mr_revoke(struct vb_mr *mr);

/* Makes a revoked region valid again, under the same key. */
void vb_mr_renew(struct vb_mr *mr, struct vb_pd *pd, const struct vb_region *region);
void vb_mr_fini(struct vb_mr *mr);

int vb_mw_init(struct vb_mw *mw, struct vb_pd *pd, enum ibv_mw_type type);
void vb_mw_fini(struct vb_mw *mw);

/* For send requests, under their QP's lock alone. */
bool vb_window_bind(const struct vb_pd *pd, uint32_t qpn, const struct vb_bind *bind);

/* Frees a type 2 window for another bind. Needs no lock. `qpn` is 0 if any QP may do it. */
bool vb_window_invalidate(struct vb_queue_mem *queue_mem, uint32_t key, uint32_t pd, uint32_t qpn);
