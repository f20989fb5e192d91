/* The ibv_wr_* calls, which gather a batch and then post it as classic requests. */
#pragma once

#include "verbs/check/state.h"

/* Takes over an extended QP's table. False if there is no memory. */
bool vb_batch_init(struct vb_check_qp *qp);
void vb_batch_fini(struct vb_check_qp *qp);
