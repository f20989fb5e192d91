/*
 * The checker of `verbena run --check`, as the verbs see it. It stands in a context's operation
 * tables, and calls the device's through them. Verbs that have no entry there call these hooks,
 * but only if vb_checking is set, and never under the device's lock.
 */
#pragma once

#include "util/base.h"

#include <infiniband/verbs.h>

struct vb_object;

/* Set before the first context of a checked process is handed out. */
extern bool vb_checking;

/* True in a call that the checker makes for itself, or has judged for faults already. */
extern _Thread_local bool vb_check_inside __attribute__((tls_model("initial-exec")));

/* Takes over a new context's tables, if checking is wanted. 0, or an error that was logged. */
int vb_check_open(struct verbs_context *verbs);

/* Before a context's objects go, and before it is freed. */
void vb_check_closing(struct ibv_context *context);
void vb_check_closed(struct ibv_context *context);

/* A region has been made or changed. */
void vb_check_registered(struct vb_object *object, struct ibv_mr *mr, uint64_t iova,
			 uint32_t access);

/* Each of these does its verb by calling the function that it is given. */
int vb_check_destroy(struct vb_object *object, const char *verb,
		     int (*destroy)(struct vb_object *object));
int vb_check_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		       int (*modify)(struct ibv_qp *, struct ibv_qp_attr *, int));

/* A region is about to be changed. If that works, vb_check_registered follows. */
void vb_check_reregistering(struct vb_object *object);

/* The program is about to sleep for a completion, or to resize a CQ: nothing is held longer. */
void vb_check_release(void);
