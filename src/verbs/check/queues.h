/* The records of CQs, SRQs and QPs, from their making to their end. */
#pragma once

#include "verbs/check/state.h"

/* For the operation table. */
struct ibv_cq_ex *vb_check_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
struct ibv_srq *vb_check_create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);
struct ibv_qp *vb_check_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);

/* The rest is under the checker's lock. */

/* Before a QP is reset or destroyed: finds out which receives it has used. */
void vb_queues_prepare_reset(struct vb_check_qp *qp);

/* After that: its requests and completions have gone. */
void vb_queues_reset(struct vb_check_qp *qp);

/* Frees a record of any type, whose object has gone or is about to. */
void vb_queues_forget(struct vb_check_record *record);
