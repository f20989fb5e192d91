/*
 * The way of last resort: the initiator writes records to a ring in its own queue memory, and the
 * target acts on them and answers in place. There is one ring for each ordered pair of
 * processes. Within shm/, and under the device's lock.
 */
#pragma once

#include "transport/shm/admit.h"
#include "transport/shm/shm.h"

#define VB_RING_CHUNK 32768

/* A piece of a request. */
struct vb_record {
	alignas(VB_CACHE_LINE) uint32_t size; /* with its data; 0 means "go to the ring's start" */
	uint32_t dest_qpn;
	struct vb_shm_sender sender;
	struct vb_request request;
	uint32_t offset, length;
	uint32_t connection; /* the initiator's serial number for it; 0 for a datagram */

	/* The answer. A READ's or an atomic's is in `data`. */
	uint8_t resp_status, rnr_timer, responder_mtu;

	alignas(VB_CACHE_LINE) uint8_t data[]; /* a datagram's starts with its vb_origin */
};

/* Room for a record with `length` bytes of data, or NULL. vb_ring_submit sends it. */
struct vb_record *vb_ring_reserve(struct vb_shm *shm, struct vb_peer *peer, uint32_t length);
void vb_ring_submit(struct vb_peer *peer, const struct vb_record *record);

/* Starts serving rings that peers have announced. */
void vb_rings_discover(struct vb_shm *shm);

/* Gives up the rings of peers that have died, or all. */
void vb_rings_drop(struct vb_shm *shm, bool all);

/* The target's part. */
void vb_record_serve(struct vb_shm *shm, struct vb_record *record);

/* The initiator's, in connection.c: a record has been answered; there is room again. */
void vb_connection_answered(struct vb_shm *shm, const struct vb_record *record);
void vb_connections_resume(struct vb_list *starved);
