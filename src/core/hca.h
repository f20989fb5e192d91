/*
 * One process's verbs objects. The real device has one; a simulator has one for each host.
 *
 * Locks, outermost first: the device's (any lock of the owner's choosing; it serialises all that
 * makes, changes or destroys objects), a QP's `lock`, a responder's, then those of SRQs and CQs.
 * Objects live in memory of the caller's, between their init and fini. Errors are negative errnos.
 */
#pragma once

#include "core/arena.h"
#include "core/queue_mem_ref.h"
#include "core/request.h"
#include "core/slots.h"
#include "util/list.h"
#include "util/random.h"

struct vb_hca;
struct vb_qp;
struct vb_cq;
struct vb_srq;

/* Of the three objects, the one that the type calls for is set. */
struct vb_event {
	enum ibv_event_type type;
	struct vb_qp *qp;
	struct vb_cq *cq;
	struct vb_srq *srq;
};

struct vb_hca_ops {
	/* Gives a QP its transport as it enters RTR. May refuse, with a negative errno. */
	int (*connect)(struct vb_hca *hca, struct vb_qp *qp);
	/* Completes `path`, whose other fields come from `attr`: source, slid and local. */
	int (*resolve)(struct vb_hca *hca, const struct ibv_ah_attr *attr, struct vb_path *path);
	/* The rest may be NULL. */
	void (*event)(struct vb_hca *hca, const struct vb_event *event);
	/* The oldest request of `qp` is about to complete with an error. Under the QP's lock. */
	void (*failed)(struct vb_hca *hca, struct vb_qp *qp, enum ibv_wc_status status);
	/* Waits for a peer inside `qp`; if it is stuck, cuts it off so that it writes no more. */
	void (*evict)(struct vb_hca *hca, struct vb_qp_shared *qp);
};

#define VB_PKEYS 16

struct vb_hca {
	/* Set by the owner before vb_hca_init. The queue memory is zeroed and page-aligned. */
	struct vb_queue_mem_ref mem_ref;
	const struct vb_hca_ops *ops;
	enum vb_kind kind;
	struct vb_random random;
	uint8_t ack_timeout; /* if not 0, replaces every QP's `timeout` */

	/* The owner may change these afterwards. */
	enum ibv_mtu active_mtu;
	uint16_t pkeys[VB_PKEYS];
	uint16_t pkey_count;

	struct vb_arena arena;
	struct vb_slots key_slots, qp_slots;
	uint32_t key_inverse;
	uint32_t pd_count, ah_count, cq_count, srq_count;
	_Atomic uint32_t leaving_key; /* from vb_mr_revoke to vb_cqs_scatter_early */
	bool warned_of_gid;
	struct vb_qp **qps; /* by slot */
	struct vb_list cqs, windows;
	struct vb_list zombies; /* see vb_qp_fini */
};

/* `size` is that of the queue memory. Its tables shrink with it; 256 KiB is the least. */
int vb_hca_init(struct vb_hca *hca, uint64_t size);
void vb_hca_fini(struct vb_hca *hca);

/* Under the device's lock. NULL if there is no such QP. */
struct vb_qp *vb_hca_find_qp(const struct vb_hca *hca, uint32_t qpn);

static inline void vb_hca_count(struct vb_hca *hca, enum vb_counter counter, uint64_t amount)
{
	vb_count(hca->mem_ref.queue_mem, counter, amount);
}

static inline void vb_hca_announce(struct vb_hca *hca, struct vb_event event)
{
	if (hca->ops->event)
		hca->ops->event(hca, &event);
}

/* Checks an address vector and resolves it. */
int vb_path_init(struct vb_path *path, struct vb_hca *hca, const struct ibv_ah_attr *attr);
