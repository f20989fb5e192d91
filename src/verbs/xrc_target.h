/*
 * Receiving XRC QPs. One lives in the process that made it, for as long as any process has a handle
 * on it. Every ibv_qp of that type is such a handle, and works by asking. Under the device's lock.
 */
#pragma once

#include "verbs/objects.h"

/* Each makes a handle of `handle`, whose object has been added and whose `xrcd` is set. */
int vb_xrc_target_create(struct vb_verbs_qp *handle);
int vb_xrc_target_open(struct vb_verbs_qp *handle, uint32_t qpn);

void vb_xrc_target_close(struct vb_verbs_qp *handle);

/* -EIO once the QP's process has gone. */
int vb_xrc_target_modify(struct vb_verbs_qp *handle, const struct ibv_qp_attr *attr, int mask);
int vb_xrc_target_query(struct vb_verbs_qp *handle, struct ibv_qp_attr *attr);

/* Keeps an event of one of this process's QPs for each of its handles. */
void vb_xrc_target_announce(struct vb_device *device, const struct vb_event *event);

/* Notices processes that have gone, and if `nudged` fetches such events for this one's handles. */
void vb_xrc_targets_process_events(struct vb_device *device, bool nudged);

/* Before the device closes: ends the QPs that only other processes still have handles on. */
void vb_xrc_targets_end(struct vb_device *device);
