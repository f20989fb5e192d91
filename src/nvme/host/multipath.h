/*
 * A host's paths to one subsystem: which of them each namespace uses, noticing that one has died,
 * and bringing it back. The host owns it, and sends the I/O.
 */
#pragma once

#include "nvme/host/ctrl.h"

struct vb_nvme_multipath {
	struct vb_nvme_info info;
	struct vb_nvme_ctrl ctrls[VB_NVME_MAX_PATHS];
	unsigned count;
	vb_time reconnect_time; /* negative for never */

	bool established; /* until then a path gets one attempt, and nothing is reported */
	uint8_t *routes;  /* for each namespace, the index of the path that it last used */
	bool changed;	  /* I/O that could not be sent may now be */
	bool in_doubt;	  /* so nothing that changes a disk may be sent */
	/* 0 unless nothing has succeeded since the last path was lost. The host clears it. */
	vb_time give_up_at;
	int failure; /* reported, and for good */
};

/* Blocks until some path is live, and briefly for the others. It reports its errors. */
int vb_nvme_multipath_connect(struct vb_nvme_multipath *multipath);

/* From now on, paths that are down are reported and tried again. It reports its errors. */
int vb_nvme_multipath_establish(struct vb_nvme_multipath *multipath);

/* Shuts the live controllers down, unless it has failed. */
void vb_nvme_multipath_fini(struct vb_nvme_multipath *multipath);

/*
 * Does what is due, and sleeps until `deadline` unless `changed` gets set, some path has a
 * completion or `wake_fd`, which may be -1, is readable. Returns 1 in that last case, -EINTR
 * after a signal, and else 0.
 */
int vb_nvme_multipath_tend(struct vb_nvme_multipath *multipath, vb_time deadline, int wake_fd);

/* Closes a path that has failed with `err`, whose words are in its session. */
void vb_nvme_multipath_lose(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *ctrl,
			    int err);

/* A command for the namespace at `index` has found it inaccessible by this path. */
void vb_nvme_multipath_avoid(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *ctrl,
			     size_t index);

bool vb_nvme_multipath_is_connected(const struct vb_nvme_multipath *multipath);

/* How good a path is for the namespace at `index`: 0 if it is no use. */
static inline int vb_nvme_ctrl_rank(const struct vb_nvme_ctrl *ctrl, size_t index)
{
	if (!vb_nvme_ctrl_is_live(ctrl))
		return 0;
	return ctrl->ana_states[index] == NVME_ANA_STATE_OPTIMIZED
		       ? 2
		       : ctrl->ana_states[index] == NVME_ANA_STATE_NONOPTIMIZED;
}

/* The path for the namespace at `index`, or NULL. */
static inline struct vb_nvme_ctrl *vb_nvme_multipath_route(struct vb_nvme_multipath *multipath,
							   size_t index)
{
	struct vb_nvme_ctrl *ctrl = &multipath->ctrls[multipath->routes[index]];

	return vb_nvme_ctrl_rank(ctrl, index) ? ctrl : NULL;
}
