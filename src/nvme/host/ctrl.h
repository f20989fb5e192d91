/*
 * One path of a host, and the controller at its end: bringing it up, keeping it alive, and knowing
 * its ANA states. Nothing here blocks or prints. The host owns it.
 */
#pragma once

#include "nvme/host/session.h"

enum vb_nvme_ctrl_state {
	VB_NVME_CTRL_DOWN, /* until `retry_at` */
	VB_NVME_CTRL_ENABLING,
	VB_NVME_CTRL_IDENTIFYING,
	VB_NVME_CTRL_OPENING_IO,
	VB_NVME_CTRL_SUBSCRIBING,
	VB_NVME_CTRL_LIVE,
};

/* A controller that was lost with writes in flight, which may yet carry them out. */
struct vb_nvme_doubt {
	bool pending;
	bool can_fence, being_fenced;
	uint64_t instance;
	vb_time expires_at; /* its keep-alive timer has ended it by then */
};

struct vb_nvme_ctrl {
	struct vb_nvme_session session;
	enum vb_nvme_ctrl_state state;
	/* The first controller fills it in, and every later one must have the same disks. */
	struct vb_nvme_info *info;
	uint32_t wanted_depth;

	uint8_t *ana_states; /* for each namespace of `info`; enum nvme_ana_state */
	bool ana_stale;
	bool changed;		       /* what it can be used for, since its owner last looked */
	struct vb_nvme_doubt *fencing; /* what the running Fence command is for */

	bool keep_alive_sent;
	vb_time keep_alive_sent_at, answered_at;
	vb_time round_trip; /* the shortest of a Keep Alive */

	/* The owner's. */
	vb_time retry_at, retry_pause;
	int error; /* why it is down; 0 before its first attempt */
	bool was_live;
	struct vb_nvme_doubt doubt;
	uint32_t in_flight, writes_in_flight;
	bool abandoned; /* its commands in flight must be taken back */
	vb_time progress_at, suspected_at;
};

static inline bool vb_nvme_ctrl_is_live(const struct vb_nvme_ctrl *ctrl)
{
	return ctrl->state == VB_NVME_CTRL_LIVE;
}

/* After an error from any of these, close it. */
int vb_nvme_ctrl_start(struct vb_nvme_ctrl *ctrl);
int vb_nvme_ctrl_advance(struct vb_nvme_ctrl *ctrl, vb_time now);

/* Sends a Keep Alive now, unless one is on its way. */
int vb_nvme_ctrl_probe(struct vb_nvme_ctrl *ctrl, vb_time now);

/* For a live controller that can fence, and whose session is not busy. It ends the doubt. */
int vb_nvme_ctrl_fence(struct vb_nvme_ctrl *ctrl, struct vb_nvme_doubt *doubt);

/* When it must be advanced, even if nothing comes. */
vb_time vb_nvme_ctrl_deadline(const struct vb_nvme_ctrl *ctrl);

/* It may be started again. */
void vb_nvme_ctrl_close(struct vb_nvme_ctrl *ctrl);
void vb_nvme_ctrl_fini(struct vb_nvme_ctrl *ctrl);

/* NULL if there is none with that id. */
static inline const struct vb_nvme_namespace *vb_nvme_info_find(const struct vb_nvme_info *info,
								uint32_t nsid)
{
	for (uint32_t i = 0; i < info->namespace_count; i++) {
		if (info->namespaces[i].id == nsid)
			return &info->namespaces[i];
	}
	return NULL;
}
