/*
 * When the device gets a send request: as late as the program lets it. A request is held until the
 * program polls or sleeps for it, or its delay has passed. Under the checker's lock.
 */
#pragma once

#include "verbs/check/request.h"

/* Holds the QP's newest request. `bits` are the choice that was drawn for it. */
void vb_schedule_hold(struct vb_check_request *request, uint64_t bits);

/* At the end of a post: lets go of what holding would only slow down. */
void vb_schedule_posted(struct vb_check_qp *qp, struct vb_place *place);

/* The program has polled. Returns whether the device got anything. */
bool vb_schedule_polled(struct vb_check_cq *cq);

/* Gives the device all that is held, of one QP or of all. */
void vb_schedule_release(struct vb_check_qp *qp);
void vb_schedule_release_all(void);

/* Gives the device what is due. Returns when the next is. */
vb_time vb_schedule_expire(vb_time now);
