/* Other processes on the host, as this one has them mapped. Within shm/. */
#pragma once

#include "transport/shm/shm.h"

#include <linux/futex.h>

#define VB_LOST_SIGNALS 32
#define VB_PEER_CHANNELS 16

/* A channel's name is a serial number, then its descriptor in its owner. */
#define VB_CHANNEL_FD_BITS 20
#define VB_CHANNEL_FD_MASK ((1 << VB_CHANNEL_FD_BITS) - 1)

/*
 * What a mailbox carries. Answering a letter calls only for earlier kinds, and a process that waits
 * on one answers no later kind: it is in the middle of work that those could upset.
 */
enum vb_letter_kind {
	VB_LETTER_ERRAND,
	VB_LETTER_XRC_STEP,
	VB_LETTER_QUESTION,
	VB_LETTER_KINDS
};

/* This transport's part of a segment. */
struct vb_shm_block {
	/* Held by the progress thread, so the kernel marks it before anyone can reap the process.
	 */
	alignas(VB_CACHE_LINE) pthread_mutex_t life;
	_Atomic int32_t thread; /* its id */
	uint64_t pid_namespace;
	bool can_fence;	    /* see shortcut.h */
	atomic_bool paused; /* pages are being remapped: no cross-process copy may start */

	alignas(VB_CACHE_LINE) atomic_bool asleep; /* work in a ring needs the doorbell */
	_Atomic uint32_t rings_version;
	_Atomic uint64_t
		rings[VB_SLOTS]; /* an initiator's id, then its ring's offset in its segment */
	_Atomic uint32_t lost_signals[VB_LOST_SIGNALS]; /* channels that a peer could not reach */

	_Atomic vb_offset mailboxes[VB_LETTER_KINDS]; /* see mailbox.h */
	_Atomic uint64_t
		callers[VB_LETTER_KINDS][VB_SLOTS / 64]; /* slots that have written to us */
	_Atomic vb_process_id partners[VB_SLOTS];
	atomic_bool news; /* see vb_shm_nudge */
};

/* A peer's extent in this address space. `base` is NULL if it could not be mapped. */
struct vb_mapping {
	atomic_uint references;
	uint32_t id;
	uint64_t addr, length; /* in the peer */
	char *base;
};

struct vb_ring_shared;

struct vb_shm_peer {
	struct vb_view view;
	struct vb_shm *shm;
	struct vb_shm_block *block;
	vb_process_id id;
	bool is_self;
	atomic_bool cross_copy; /* not known to be refused */
	atomic_uint references;
	int doorbell_fd;

	pthread_mutex_t lock; /* the two caches; innermost of all */
	struct vb_mapping *mappings[VB_EXTENTS];
	struct {
		uint32_t name;
		int fd;
	} channels[VB_PEER_CHANNELS];

	/* Under the device's lock. A peer with either ring is on `shm->ringed`. */
	struct vb_list ringed;
	struct vb_ring_shared *out, *in;
	uint32_t out_tail, out_reaped, in_served;
	atomic_uint datagrams_in_ring; /* may be read without the lock */
	struct vb_list starved;	       /* connections that wait for room in `out` */
};

struct vb_shm {
	struct vb_hca *hca;
	struct vb_loop *loop;
	struct vb_link *link;
	struct vb_host *host;
	bool strict;
	bool accepts_fences;
	atomic_bool port_down;
	struct vb_shm_peer self;

	pthread_mutex_t peers_lock;
	struct vb_shm_peer *peers[VB_SLOTS];

	struct vb_list channels;
	uint32_t channel_serial, connection_serial;

	vb_answer_function *answer;
	struct vb_list stand_ins;

	struct vb_poller poller;
	struct vb_list ringed;
	uint32_t rings_version;
	bool asleep;
};

static inline bool vb_shm_peer_alive(const struct vb_shm_peer *peer)
{
	int word = __atomic_load_n(&peer->block->life.__data.__lock, __ATOMIC_RELAXED);

	return !(word & FUTEX_OWNER_DIED) && vb_host_alive(peer->shm->host, peer->id);
}

/* None of these needs the device's lock. */
void vb_shm_peer_init(struct vb_shm_peer *peer, struct vb_shm *shm, struct vb_segment *segment,
		      int doorbell_fd);

/* A reference to the living process in a slot, or NULL. */
struct vb_shm_peer *vb_shm_peer_get(struct vb_shm *shm, uint32_t slot);
/* The same, if that process is still this one. */
struct vb_shm_peer *vb_shm_peer_of(struct vb_shm *shm, vb_process_id process);
void vb_shm_peer_put(struct vb_shm_peer *peer);

/* Drops the table's references: to those that have died, or to all. */
void vb_shm_peers_prune(struct vb_shm *shm, bool all);
void vb_shm_peer_close_descriptors(struct vb_shm_peer *peer);

struct vb_shm_peer *vb_route_find(struct vb_shm *shm, struct vb_shm_route *route, uint32_t qpn);
const struct vb_mapping *vb_route_map(struct vb_shm_route *route, uint32_t extent);

/* The living process that has this QP number, or NULL. */
static inline struct vb_shm_peer *vb_route_peer(struct vb_shm *shm, struct vb_shm_route *route,
						uint32_t qpn)
{
	struct vb_shm_peer *peer = route->peer;

	if (vb_likely(peer && vb_process_slot(peer->id) == vb_qpn_slot(qpn) &&
		      vb_shm_peer_alive(peer)))
		return peer;
	return vb_route_find(shm, route, qpn);
}

static inline bool vb_extent_is_live(const struct vb_segment *segment, uint32_t id)
{
	return vb_load_acquire(&segment->extents[id % VB_EXTENTS].id) == id;
}

/* Where the route's peer's extent is mapped here, or NULL. It stays until the route's next use. */
static inline const struct vb_mapping *vb_route_mapping(struct vb_shm_route *route, uint32_t extent)
{
	const struct vb_segment *segment = route->peer->view.segment;
	const struct vb_mapping *mapping = route->mappings[extent % VB_LEN(route->mappings)];

	if (!extent || !vb_extent_is_live(segment, extent) ||
	    vb_unlikely(vb_load(&segment->extents[extent % VB_EXTENTS].closing)))
		return NULL;
	if (vb_unlikely(!mapping || mapping->id != extent))
		mapping = vb_route_map(route, extent);
	return mapping && mapping->base ? mapping : NULL;
}
