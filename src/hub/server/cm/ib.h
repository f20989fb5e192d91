/* The backend for RoCE and InfiniBand: ids joined to src/cm. */
#pragma once

#include "cm/cm.h"
#include "hub/server/cm/id.h"

/* An id's `backend_data`, from its REQ or SIDR_REQ on. */
struct vb_ib_conn {
	struct vb_cm_conn *conn;
	uint32_t rq_psn, sq_psn;
	uint8_t responder_resources, initiator_depth;
	uint8_t retry_count, rnr_retry_count;
	uint64_t service_id;
};

/* ib_port.c: the manager, and the two ways that its datagrams travel */

void vb_ib_start(struct vb_hub *hub);
void vb_ib_stop(void);
bool vb_ib_busy(void);
struct vb_cm *vb_ib_manager(void);

/* ib_events.c: the manager's ops */

bool vb_ib_on_request(struct vb_cm_conn *conn, const struct vb_cm_msg *msg,
		      struct vb_cm_msg *refusal);
void vb_ib_on_event(struct vb_cm_conn *conn, enum vb_cm_event event, const struct vb_cm_msg *msg);

/* Joins an id and a connection. `link` is new, from malloc. */
void vb_ib_attach(struct vb_id *id, struct vb_ib_conn *link, struct vb_cm_conn *conn);

/* ib_qp.c */

int vb_ib_qp_attr(struct vb_cma_id *cma, struct ib_uverbs_qp_attr *attr);
