/* Polling a CQ, by the classic call and the extended ones, and arming it. */
#pragma once

#include "verbs/check/state.h"

/* For the operation tables. */
int vb_check_poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *wc);
int vb_check_req_notify_cq(struct ibv_cq *ibv, int solicited_only);
void vb_check_fill_cq_ops(struct ibv_cq_ex *ex);

/*
 * Under the checker's lock: reports and wakes who sleeps on a CQ in vain. Returns when to look
 * again.
 */
vb_time vb_poll_find_sleepers(vb_time now);
