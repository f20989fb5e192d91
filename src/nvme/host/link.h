/* The host's end of one RDMA connection: it sends commands and collects completions. */
#pragma once

#include "nvme/names.h"
#include "nvme/rdma.h"

#define VB_NVME_LINK_BATCH 32
#define VB_NVME_LINK_FDS 2

/*
 * What the links to one target share. Their functions return negative errnos, and leave the words
 * in `error`: a host that is reconnecting expects failures, and reports only the last.
 */
struct vb_nvme_path {
	struct vb_nvme_endpoint target;
	struct ibv_pd *pd;
	struct vb_nvme_region memory; /* open to the target; the first link registers it */
	char error[512];
};

/* Returns `err`, a negative errno. */
int vb_nvme_path_fail(struct vb_nvme_path *path, int err, const char *format, ...) VB_PRINTF(3, 4);

/* Once its links are closed, lets go of the device. The memory stays. */
void vb_nvme_path_release(struct vb_nvme_path *path);

enum vb_nvme_link_state {
	VB_NVME_LINK_CLOSED,
	VB_NVME_LINK_AWAIT_ADDRESS,
	VB_NVME_LINK_AWAIT_ROUTE,
	VB_NVME_LINK_AWAIT_ACCEPT,
	VB_NVME_LINK_OPEN,
};

struct vb_nvme_link {
	enum vb_nvme_link_state state;
	struct vb_nvme_cm_request request;
	bool armed;
	struct vb_nvme_path *path;
	struct rdma_event_channel *events;
	struct vb_nvme_qp qp;
	enum vb_nvme_cm_status rejection; /* why the target refused it, if it said */

	struct vb_nvme_region memory; /* commands, then completions */
	struct vb_nvme_send *sends;   /* a ring, like the commands */
	uint32_t send_mask;
	uint32_t prepared, posted, signalled, completed; /* counts of sends */
};

/* Begins to connect; vb_nvme_link_wake goes on. Whatever the result, vb_nvme_link_close cleans up.
 */
int vb_nvme_link_start(struct vb_nvme_link *link, struct vb_nvme_path *path,
		       const struct vb_nvme_cm_request *request);

/* Harmless for a link that is zeroed or closed. */
void vb_nvme_link_close(struct vb_nvme_link *link);

/* The private data for a queue that holds `depth` commands at once. */
struct vb_nvme_cm_request vb_nvme_link_request(uint16_t qid, uint32_t depth,
					       uint16_t controller_id);

/* A descriptor that lets the target reach part of the path's memory. */
struct vb_nvme_sgl vb_nvme_link_sgl(const struct vb_nvme_link *link, const void *data,
				    uint32_t length);

/* Whether the send queue has room. If not, polling makes some. */
static inline bool vb_nvme_link_can_send(const struct vb_nvme_link *link)
{
	return link->prepared - link->completed <= link->send_mask;
}

/* Queues a capsule for the next poll. Its data, if any, lies in the path's memory. */
void vb_nvme_link_send(struct vb_nvme_link *link, const struct vb_nvme_command *command,
		       const void *data, uint32_t length);

/* Sends what is queued. */
int vb_nvme_link_post(struct vb_nvme_link *link);

/* Does that, and returns the number of completions, up to `most` and to one batch. */
int vb_nvme_link_poll(struct vb_nvme_link *link, struct vb_nvme_completion *completions, int most);

/* Makes the next completion wake its descriptors. Poll once more before sleeping. */
int vb_nvme_link_arm(struct vb_nvme_link *link);

/* What to sleep on. Their results go to vb_nvme_link_wake, which is where a disconnection shows. */
void vb_nvme_link_fds(const struct vb_nvme_link *link, struct pollfd fds[VB_NVME_LINK_FDS]);
int vb_nvme_link_wake(struct vb_nvme_link *link, const struct pollfd fds[VB_NVME_LINK_FDS]);
