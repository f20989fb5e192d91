/* A connection's life, its choice between the direct way and the ring, and its retries. */
#include "transport/shm/connection.h"

#include <errno.h>
#include <stdlib.h>

/* Between the retries that count, the peer is tried again at growing intervals. */
#define FIRST_PROBE (20 * VB_US)
#define LAST_PROBE (20 * VB_MS)

static enum vb_shm_wait wait_for(enum vb_resp_status resp_status)
{
	if (resp_status == VB_RNR)
		return VB_WAIT_FOR_RECEIVE;
	return resp_status == VB_BUSY ? VB_WAIT_FOR_LOCK : VB_WAIT_FOR_ANSWER;
}

/* Starts the wait that a status calls for. False if the retries have run out. */
static bool start_wait(struct vb_shm_connection *connection, struct vb_outcome outcome, vb_time now)
{
	struct vb_qp *qp = connection->qp;
	enum vb_shm_wait wait = wait_for(outcome.resp_status);
	vb_time duration = VB_NEVER;

	if (wait == VB_WAIT_FOR_RECEIVE) {
		vb_hca_count(qp->hca, VB_COUNTER_RCVD_RNR_ERR, 1);
		if (!vb_sq_retry_rnr(qp))
			return false;
		duration = vb_rnr_delay(outcome.rnr_timer);
	} else if (wait == VB_WAIT_FOR_ANSWER) {
		duration = vb_ack_timeout(qp->attr.timeout);
	}
	if (connection->wait != wait)
		connection->probe_interval = FIRST_PROBE;
	connection->wait = wait;
	connection->wait_ends = duration == VB_NEVER ? VB_NEVER : now + duration;
	return true;
}

static void wait_and_retry(struct vb_shm_connection *connection, struct vb_outcome outcome)
{
	vb_time now = vb_now(), next;
	bool same = connection->wait == wait_for(outcome.resp_status);

	if (same && now < connection->wait_ends) {
		/* Only an attempt that the timer made lengthens the interval. */
		if (connection->timer.armed)
			return;
		connection->probe_interval = VB_MIN(2 * connection->probe_interval, LAST_PROBE);
	} else {
		if (same && connection->wait == VB_WAIT_FOR_ANSWER) {
			vb_hca_count(connection->qp->hca, VB_COUNTER_LOCAL_ACK_TIMEOUT_ERR, 1);
			if (!vb_sq_retry(connection->qp))
				return;
		}
		if (!start_wait(connection, outcome, now))
			return;
	}
	next = connection->wait_ends;
	if (!connection->shm->strict || connection->wait == VB_WAIT_FOR_LOCK)
		next = VB_MIN(next, now + connection->probe_interval);
	vb_timer_set(&connection->shm->loop->timers, &connection->timer, next);
}

static bool is_held_back(const struct vb_shm_connection *connection)
{
	return connection->shm->strict && connection->wait != VB_WAIT_FOR_NOTHING &&
	       connection->timer.armed;
}

static void send_requests(struct vb_qp *qp)
{
	struct vb_shm_connection *connection = qp->transport_data;
	struct vb_outcome stuck;

	/* A long message may be half sent while the ring holds none of it. */
	if (connection->in_ring || (connection->offset && vb_peer_alive(connection->route.peer))) {
		vb_shm_fill_ring(connection);
		if (connection->in_ring || connection->offset)
			return;
	}
	connection->offset = 0;
	connection->rewound = false;
	if (is_held_back(connection) || vb_shm_run_queue(connection, true, &stuck))
		return;
	if (stuck.needs_ring) {
		connection->position = qp->sq.head;
		connection->psn = connection->sender.psn;
		vb_shm_fill_ring(connection);
	}
	if (!connection->in_ring && vb_list_empty(&connection->starved))
		wait_and_retry(connection, stuck);
}

static void retry(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	struct vb_qp *qp = vb_container_of(timer, struct vb_shm_connection, timer)->qp;

	vb_spin_lock(&qp->lock);
	send_requests(qp);
	vb_spin_unlock(&qp->lock);
}

void vb_connections_resume(struct vb_list *starved)
{
	struct vb_list turn, *node;

	/* Each gets one turn; one that still finds no room queues again. */
	vb_list_init(&turn);
	while ((node = vb_list_pop(starved)))
		vb_list_append(&turn, node);
	while ((node = vb_list_pop(&turn)))
		retry(&vb_container_of(node, struct vb_shm_connection, starved)->timer, 0);
}

static const struct vb_qp_ops qp_ops;

void vb_connection_answered(struct vb_shm *shm, const struct vb_record *record)
{
	struct vb_qp *qp = vb_hca_find_qp(shm->hca, record->sender.qpn);
	struct vb_shm_connection *connection = qp && qp->ops == &qp_ops ? qp->transport_data : NULL;

	if (!connection || connection->serial != record->connection)
		return;
	vb_spin_lock(&qp->lock);
	connection->in_ring--;
	if (!vb_sq_has(qp, qp->sq.head))
		connection->rewound = true;
	if (!connection->rewound && !vb_shm_take_answer(connection, record)) {
		connection->rewound = true;
		connection->offset = 0;
		wait_and_retry(connection, vb_outcome_of(record));
	}
	if (!connection->in_ring && !(connection->rewound && connection->timer.armed))
		send_requests(qp);
	vb_spin_unlock(&qp->lock);
}

static void stop(struct vb_shm_connection *connection)
{
	vb_timer_cancel(&connection->shm->loop->timers, &connection->timer);
	vb_list_remove(&connection->starved);
	connection->wait = VB_WAIT_FOR_NOTHING;
	connection->rewound = true;
	connection->offset = 0;
}

static void changed(struct vb_qp *qp, enum ibv_qp_state from)
{
	struct vb_shm_connection *connection = qp->transport_data;
	enum ibv_qp_state state = vb_qp_state(qp);

	connection->sender.pkey = qp->shared->pkey;
	connection->cut_off = &connection->shm->cut_off[qp->path.port];
	if (state == IBV_QPS_RTS && from == IBV_QPS_RTR)
		connection->sender.psn = qp->attr.sq_psn;
	if (state == IBV_QPS_ERR || state == IBV_QPS_SQE || from == IBV_QPS_SQE)
		stop(connection);
}

static void detach(struct vb_qp *qp)
{
	struct vb_shm_connection *connection = qp->transport_data;

	stop(connection);
	vb_peer_route_clear(&connection->route);
	free(connection);
}

static const struct vb_qp_ops qp_ops = {

	.try_send = vb_shm_try_send,
	.send = send_requests,
	.changed = changed,
	.detach = detach,
};

int vb_shm_connect(struct vb_transport *transport, struct vb_qp *qp)
{
	struct vb_shm *shm = vb_shm_of(transport);
	struct vb_shm_connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return -ENOMEM;
	shm->connection_serial = shm->connection_serial % UINT32_MAX + 1;
	*connection = (struct vb_shm_connection){
		.shm = shm,
		.qp = qp,
		.cut_off = &shm->cut_off[qp->path.port],

		.sender = { qp->qpn, 0, qp->shared->pkey, (uint8_t)qp->type,
			    (uint8_t)qp->attr.path_mtu },
		.timer.fire = retry,
		.serial = shm->connection_serial,
	};
	vb_list_init(&connection->starved);
	/* The peer need not exist yet. If it does, the first request is as quick as any. */
	if (qp->path.local)
		vb_peer_route_find(shm->ipc, &connection->route, qp->attr.dest_qp_num);
	qp->ops = &qp_ops;
	qp->transport_data = connection;
	return 0;
}
