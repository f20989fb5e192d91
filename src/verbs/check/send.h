/* Send queues: the rules for a post, and the end of a request. */
#pragma once

#include "verbs/check/request.h"

/* For the operation table. */
int vb_check_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* The rest is under the checker's lock. */

/*
 * Posts one request, and returns 0 or a positive errno. vb_schedule_posted follows the last. If
 * `extended`, it may be a FLUSH or ATOMIC WRITE, with its length or value in `compare_add`, and
 * its type and level in the low bytes of `swap`.
 */
int vb_send_post(struct vb_check_qp *qp, const struct ibv_send_wr *wr, struct vb_place *place,
		 bool extended);

/* Whether the queue has room for `count` more. Reports one that never will. */
bool vb_send_has_room(struct vb_check_qp *qp, uint32_t count);

/* The program has its completion, which ends all earlier requests too. */
void vb_send_retire(struct vb_check_request *request);

/* The QP has been reset or destroyed. */
void vb_send_discard_all(struct vb_check_qp *qp);
