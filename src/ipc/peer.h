/* Other processes on the host, as this one has them mapped. */
#pragma once

#include "core/sq.h"
#include "hub/protocol/client.h"
#include "ipc/bounce.h"
#include "ipc/extent_table.h"
#include "ipc/peer_channels.h"

#include <linux/futex.h>

/* Names of the descriptors that a process leaves with the hub. */
#define VB_NAME_OF_CHANNEL(name) (UINT64_C(1) << 32 | (name))
#define VB_NAME_OF_FILE(device, inode)                                                             \
	(UINT64_C(2) << 32 | (uint32_t)((inode) + (device)*0x9e3779b1))
#define VB_NAME_OF_XRC_DOMAIN(domain) (UINT64_C(3) << 32 | (domain))
#define VB_NAME_OF_DEVICE_MEMORY(handle) (UINT64_C(4) << 32 | (handle))

#define VB_LOST_SIGNALS 32

/* A channel's name is a serial number, then its descriptor in its owner. */
#define VB_CHANNEL_FD_BITS 20
#define VB_CHANNEL_FD_MASK ((1 << VB_CHANNEL_FD_BITS) - 1)

/*
 * What an RPC queue carries. Answering a message calls only for earlier kinds, and a process that
 * waits on one answers no later kind: it is in the middle of work that those could upset.
 */
enum vb_rpc_kind {
	VB_RPC_MEM_OP,
	VB_RPC_XRC_STEP,
	VB_RPC_CALL,
	VB_RPC_KINDS
};

/* This layer's part of a queue memory. */
struct vb_ipc_block {
	/* Held by the worker thread, so the kernel marks it before anyone can reap the process. */
	alignas(VB_CACHE_LINE) pthread_mutex_t life;
	_Atomic int32_t thread; /* its id */
	uint64_t pid_namespace;
	bool can_fence;		   /* see rkey_cache.h */
	atomic_bool paused;	   /* pages are being remapped: no cross-process copy may start */
	_Atomic vb_offset extents; /* its struct vb_extent_table, if it has one */

	alignas(VB_CACHE_LINE) atomic_bool asleep; /* work in a ring needs the doorbell */
	_Atomic uint32_t rings_version;
	_Atomic uint64_t
		rings[VB_SLOTS]; /* an initiator's id, then its ring's offset in its queue memory */
	_Atomic uint32_t lost_signals[VB_LOST_SIGNALS]; /* channels that a peer could not reach */

	_Atomic vb_offset rpc_queues[VB_RPC_KINDS];	       /* see rpc.h */
	_Atomic uint64_t callers[VB_RPC_KINDS][VB_SLOTS / 64]; /* slots that have written to us */
	_Atomic vb_process_id pd_peers[VB_SLOTS];
	atomic_bool news;		/* see vb_ipc_nudge */
	atomic_bool has_stale_mappings; /* a peer has withdrawn an extent */

	struct vb_bounce bounce;
};

/*
 * A peer's extent in this address space. It may be touched under the lock or the mark of one of
 * the peer's QPs, and only if it was still open after that had been taken.
 */
struct vb_mapping {
	uint64_t addr, length; /* in the peer */
	char *base;	       /* NULL if it could not be mapped */
	const struct vb_extent_entry *entry;
	uint32_t id, cut_offs; /* the entry's, at the time */
};

struct vb_ring_shared;

struct vb_peer {
	struct vb_queue_mem_ref mem_ref;
	struct vb_ipc *ipc;
	struct vb_ipc_block *block;
	vb_process_id id;
	bool is_self;
	atomic_bool cross_copy; /* not known to be refused */
	atomic_uint references;
	int doorbell_fd;

	pthread_mutex_t lock;	     /* the two caches; innermost of all */
	struct vb_mapping *mappings; /* by index, once there are any: see mappings.h */
	struct vb_abandoned_mapping *abandoned;
	struct vb_peer_channels channels;

	/* Under the device's lock. A peer with either ring is on its transport's list. */
	struct vb_list ringed;
	struct vb_ring_shared *out, *in;
	uint32_t out_tail, out_reaped, in_served;
	atomic_uint datagrams_in_ring; /* may be read without the lock */
	struct vb_list starved;	       /* connections that wait for room in `out` */
};

/* Answers an RPC message in place. */
typedef void vb_rpc_handler(struct vb_peer *caller, void *message);

/* Answers a vb_ipc_ask in place. It makes no such call itself. */
typedef void vb_answer_function(struct vb_hca *hca, vb_process_id asker, void *call);

struct vb_ipc {
	struct vb_hca *hca;
	struct vb_hub_client *client;
	struct vb_host *host;
	bool accepts_fences;

	struct vb_peer self;
	pthread_mutex_t peers_lock;
	struct vb_peer *peers[VB_SLOTS];

	struct vb_list channels;
	uint32_t channel_serial;

	vb_rpc_handler *handlers[VB_RPC_KINDS];
	vb_answer_function *answer;
	struct vb_queue_mem_ref_ops ref_ops;
	struct vb_list proxy_qps;
};

/* What a sender remembers of the peer it last reached. Zero it; use it under its QP's lock. */
struct vb_peer_route {
	struct vb_peer *peer;
	uint32_t changes;	       /* counts the times that it has let go of a peer */
	struct vb_mapping mappings[4]; /* copies; the latest comes first */
};

static inline bool vb_life_has_ended(const pthread_mutex_t *life)
{
	return __atomic_load_n(&life->__data.__lock, __ATOMIC_RELAXED) & FUTEX_OWNER_DIED;
}

static inline bool vb_peer_alive(const struct vb_peer *peer)
{
	return !vb_life_has_ended(&peer->block->life) && vb_host_alive(peer->ipc->host, peer->id);
}

/* Those of `ref_ops` that make no call to another process. */
extern const struct vb_queue_mem_ref_ops vb_peer_ref_ops;

/* None of these needs the device's lock. */
void vb_peer_init(struct vb_peer *peer, struct vb_ipc *ipc, struct vb_queue_mem *queue_mem,
		  int doorbell_fd);

/* A reference to the living process in a slot, or NULL. */
struct vb_peer *vb_peer_get(struct vb_ipc *ipc, uint32_t slot);
/* The same, if that process is still this one. */
struct vb_peer *vb_peer_of(struct vb_ipc *ipc, vb_process_id process);
void vb_peer_put(struct vb_peer *peer);

/* Drops the table's references: to those that have died, or to all. */
void vb_peers_prune(struct vb_ipc *ipc, bool all);
void vb_peer_close_descriptors(struct vb_peer *peer);

void vb_peer_route_clear(struct vb_peer_route *route);
struct vb_peer *vb_peer_route_find(struct vb_ipc *ipc, struct vb_peer_route *route, uint32_t qpn);

/* The living process that has this QP number, or NULL. */
static inline struct vb_peer *vb_peer_route_get(struct vb_ipc *ipc, struct vb_peer_route *route,
						uint32_t qpn)
{
	struct vb_peer *peer = route->peer;

	if (vb_likely(peer && vb_process_slot(peer->id) == vb_qpn_slot(qpn) && vb_peer_alive(peer)))
		return peer;
	return vb_peer_route_find(ipc, route, qpn);
}

/* NULL if the peer has zero copy switched off. */
static inline struct vb_extent_table *vb_peer_extents(const struct vb_peer *peer)
{
	vb_offset offset = vb_load_acquire(&peer->block->extents);

	return offset ? vb_queue_mem_at(peer->mem_ref.queue_mem, offset) : NULL;
}
