/*
 * What passes between the processes of a host, whichever transport their QPs use: each maps the
 * others' queue memory, rings their doorbells, signals their completion channels and calls them.
 *
 * Functions run under the device's lock, unless noted.
 */
#pragma once

#include "ipc/pd_peers.h"

/* Also makes `hca->mem_ref` work. */
int vb_ipc_open(struct vb_ipc **ipc, struct vb_hca *hca, struct vb_hub_client *client,
		int doorbell_fd, vb_answer_function *answer);
void vb_ipc_close(struct vb_ipc *ipc);

/* In a forked child, with no lock: closes descriptors. */
void vb_ipc_disown(struct vb_ipc *ipc);

/* The worker thread calls these first and last. Peers take its end for the process's. */
void vb_ipc_thread_began(struct vb_ipc *ipc);
void vb_ipc_thread_ends(struct vb_ipc *ipc);

/*
 * The doorbell has rung; `departures` says that processes have gone since the last call. Returns
 * whether there has been a vb_ipc_nudge.
 */
bool vb_ipc_process_events(struct vb_ipc *ipc, bool departures);

/*
 * Has another process, or this one, answer a call. Returns 0, -ESRCH if it has gone, or -EAGAIN
 * if it stays stopped for seconds. Others' calls are answered during the wait.
 */
int vb_ipc_ask(struct vb_ipc *ipc, vb_process_id process, void *call, size_t size);

/* Tells a process, without waiting, that there is something for it to ask about. */
void vb_ipc_nudge(struct vb_ipc *ipc, vb_process_id process);

/* A completion channel's eventfd, which peers signal directly. */
struct vb_ipc_channel {
	struct vb_list link;
	uint32_t name; /* for vb_cq_attr.channel */
	int fd;
};

int vb_ipc_add_channel(struct vb_ipc *ipc, struct vb_ipc_channel *channel, int fd);
void vb_ipc_remove_channel(struct vb_ipc *ipc, struct vb_ipc_channel *channel);

/* XRC domains that this process has open, and whether any process on the host has one. */
int vb_ipc_add_xrc_domain(struct vb_ipc *ipc, uint32_t domain);
void vb_ipc_remove_xrc_domain(struct vb_ipc *ipc, uint32_t domain);
bool vb_ipc_has_xrc_domain(struct vb_ipc *ipc, uint32_t domain);
