/* Receive queues: the rules for a post, and the end of a request. */
#pragma once

#include "verbs/check/request.h"

/* For the operation table. */
int vb_check_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int vb_check_post_srq_recv(struct ibv_srq *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* The rest is under the checker's lock. */

/* The program is getting this completion. */
void vb_receive_retire(struct vb_check_request *request, const struct ibv_wc *wc);

/* Puts the message of a completion that is still in a backlog in its buffer. */
void vb_receive_land(struct vb_check_request *request, const struct ibv_wc *wc);

/* The device has dropped the request, or all of the queue's. */
void vb_receive_discard(struct vb_check_request *request);
void vb_receive_discard_all(struct vb_check_rq *rq);

/* A QP begins or ends to use the queue, with completions going to `cq`. */
void vb_receive_attach(struct vb_check_rq *rq, struct vb_check_cq *cq);
void vb_receive_detach(struct vb_check_rq *rq);
