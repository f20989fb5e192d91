/*
 * The transport between processes on one host. The initiator does the responder's work itself,
 * on the peer's segment, and reaches the peer's memory by the fastest way that is safe: mapped,
 * by a cross-process copy, or through a ring that the peer serves.
 *
 * Functions run under the device's lock, which is the loop's, unless noted.
 */
#pragma once

#include "core/sq.h"
#include "hub/protocol/client.h"
#include "util/loop.h"

/* Names of the descriptors that a process leaves with the hub. */
#define VB_NAME_OF_CHANNEL(name) (UINT64_C(1) << 32 | (name))
#define VB_NAME_OF_EXTENT(id) (UINT64_C(2) << 32 | (id))
#define VB_NAME_OF_XRC_DOMAIN(domain) (UINT64_C(3) << 32 | (domain))
#define VB_NAME_OF_DEVICE_MEMORY(handle) (UINT64_C(4) << 32 | (handle))

struct vb_shm;
struct vb_shm_peer;

/* Answers a vb_shm_ask in place. It asks no question itself. */
typedef void vb_answer_function(struct vb_hca *hca, vb_process_id asker, void *question);

struct vb_shm_setup {
	struct vb_hca *hca;
	struct vb_loop *loop;
	struct vb_link *link;
	int doorbell_fd;
	bool strict; /* retry only when the specification's timers say so */
	vb_answer_function *answer;
};

/* Also makes `hca->view` work. */
int vb_shm_open(struct vb_shm **shm, const struct vb_shm_setup *setup);
void vb_shm_close(struct vb_shm *shm);

/* In a forked child, with no lock: closes descriptors. */
void vb_shm_disown(struct vb_shm *shm);

/* The progress thread calls these first and last. Peers take its end for the process's. */
void vb_shm_thread_began(struct vb_shm *shm);
void vb_shm_thread_ends(struct vb_shm *shm);

/*
 * The doorbell has rung; `departures` says that processes have gone since the last call. Returns
 * whether there has been a vb_shm_nudge.
 */
bool vb_shm_attend(struct vb_shm *shm, bool departures);

/*
 * Has another process, or this one, answer a question. Returns 0, -ESRCH if it has gone, or -EAGAIN
 * if it stays stopped for seconds. Others' questions are answered during the wait.
 */
int vb_shm_ask(struct vb_shm *shm, vb_process_id process, void *question, size_t size);

/* Tells a process, without waiting, that there is something for it to ask about. */
void vb_shm_nudge(struct vb_shm *shm, vb_process_id process);

/* From now on each of the two looks among the other's keys: see core/mem_op.h. */
void vb_shm_add_partner(struct vb_shm *shm, vb_process_id process);

/* While the port is down, nothing is answered. */
void vb_shm_set_port(struct vb_shm *shm, bool up);

/* Gives a connected QP, which is entering RTR, this transport. */
int vb_shm_connect(struct vb_shm *shm, struct vb_qp *qp);

/* What a sender remembers of the peer it last reached. Zero it; use it under its QP's lock. */
struct vb_shm_route {
	struct vb_shm_peer *peer;
	struct vb_mapping *mappings[4];
	uint32_t changes; /* counts the times that it has let go of a mapping */
};

void vb_shm_route_clear(struct vb_shm_route *route);

enum vb_shm_sent {
	VB_SHM_SENT,	   /* or dropped, as a datagram may be */
	VB_SHM_NEEDS_LOCK, /* call again under the device's lock */
	VB_SHM_LATER,	   /* the receiver is busy */
};

struct vb_shm_datagram {
	struct vb_qp *qp;
	const struct vb_wqe *wqe;
	const struct vb_spans *data;
	uint32_t dest_qpn;
	bool locked; /* the device's lock is held besides the QP's */
};

enum vb_shm_sent vb_shm_send_datagram(struct vb_shm *shm, struct vb_shm_route *route,
				      const struct vb_shm_datagram *datagram);

/* A completion channel's eventfd, which peers signal directly. */
struct vb_shm_channel {
	struct vb_list link;
	uint32_t name; /* for vb_cq_attr.channel */
	int fd;
};

int vb_shm_add_channel(struct vb_shm *shm, struct vb_shm_channel *channel, int fd);
void vb_shm_remove_channel(struct vb_shm *shm, struct vb_shm_channel *channel);

/* XRC domains that this process has open, and whether any process on the host has one. */
int vb_shm_add_xrc_domain(struct vb_shm *shm, uint32_t domain);
void vb_shm_remove_xrc_domain(struct vb_shm *shm, uint32_t domain);
bool vb_shm_has_xrc_domain(struct vb_shm *shm, uint32_t domain);
