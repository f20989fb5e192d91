/* Completions between the device's CQ and the program. Under the checker's lock. */
#pragma once

#include "verbs/check/request.h"

/* Takes up to about `most` from the device. Returns 0, or the device's negative errno. */
int vb_backlog_fetch(struct vb_check_cq *cq, int most);

/* Takes all that the device has. */
void vb_backlog_drain(struct vb_check_cq *cq);
void vb_backlog_drain_all(void);

/* Adds a completion that the device will not give. */
void vb_backlog_invent(const struct vb_check_request *request, enum ibv_wc_status status);

/* Drops the completions of requests that have ended. `cq` may be NULL, as for draining. */
void vb_backlog_tidy(struct vb_check_cq *cq);

/* Moves the first receive's completion to the front. False if there is none that succeeded. */
bool vb_backlog_promote_receive(struct vb_check_cq *cq);

/* The backlog must not be empty. The result is good until the next fetch. */
struct vb_check_cqe *vb_backlog_pop(struct vb_check_cq *cq);

static inline struct vb_check_cqe *vb_backlog_at(const struct vb_check_cq *cq, uint32_t index)
{
	return &cq->backlog[(cq->first + index) & (cq->size - 1)];
}
