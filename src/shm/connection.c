/*
 * The requester of an RC, UC or XRC QP whose peer is on this host.
 *
 * A request normally runs to its completion inside the call that posts it. One that the ring
 * must carry takes those behind it along, until the ring has drained. One that finds no
 * responder, or no receive request, waits and spends retries as it would on a wire.
 */
#include "core/lock.h"
#include "shm/ring.h"
#include "shm/shortcut.h"

#include <errno.h>
#include <stdlib.h>

/* Between the retries that count, the peer is tried again at growing intervals. */
#define FIRST_PROBE (20 * VB_US)
#define LAST_PROBE (20 * VB_MS)

enum wait {
	WAIT_NONE,
	WAIT_ANSWER,
	WAIT_RECEIVE,
	WAIT_LOCK,
};

struct connection {
	struct vb_shortcut shortcut;
	struct vb_shm_route route;
	struct vb_shm *shm;
	struct vb_qp *qp;
	struct vb_sender sender; /* `psn` is that of the request at the queue's head */
	enum wait wait;
	uint32_t in_ring; /* records not yet answered */

	vb_time wait_ends, probe_interval;
	struct vb_timer timer;

	/* What the ring gets next. */
	uint32_t position, offset, psn;
	bool rewound; /* the records in the ring follow one that was refused */
	uint32_t serial;
	struct vb_list starved;
};

/* How an attempt at a request ended. */
struct outcome {
	enum vb_verdict verdict;
	uint8_t rnr_timer, responder_mtu;
	bool needs_ring;
};

VB_OUT_OF_LINE static enum vb_moved run_atomic(struct vb_transfer *transfer,
					       const struct vb_request *request,
					       const struct vb_spans *remote,
					       const struct vb_spans *local)
{
	struct vb_view *view = &transfer->route->peer->view;
	vb_shared_lock *lock = vb_atomic_lock_for(view, remote->span[0].addr);
	uint64_t original = 0, word;
	struct vb_spans here;
	enum vb_moved moved;

	/* The kernel's copy might tear the word, which is all that an ATOMIC WRITE must not do. */
	if (request->op == VB_OP_ATOMIC_WRITE && !vb_route_address(transfer->route, remote->span))
		return VB_MOVE_BY_RING;
	if (vb_lock(view, lock) == VB_LOCK_BUSY)
		return VB_MOVE_AGAIN;
	here.count = 1;
	here.span[0] = (struct vb_span){ (uintptr_t)&word, sizeof(word), 0, 0 };
	transfer->reading = true;
	moved = vb_transfer_run(transfer, remote, &here);
	transfer->reading = false;
	if (moved == VB_MOVED) {
		original = word;
		if (vb_atomic_result(request, original, &word))
			moved = vb_transfer_run(transfer, remote, &here);
	}
	vb_unlock(lock);
	if (moved == VB_MOVED)
		vb_spans_write(local, &original);
	return moved;
}

static bool response_fits(const struct connection *connection, const struct vb_request *request,
			  uint8_t responder_mtu)
{
	uint8_t mtu = connection->sender.mtu;

	return vb_likely(responder_mtu == mtu) || request->op != VB_OP_READ ||
	       request->length <= vb_mtu_bytes(VB_MIN(mtu, responder_mtu));
}

static enum vb_moved move_data(struct connection *connection, struct vb_responder *responder,
			       const struct vb_request *request, const struct vb_spans *remote,
			       const struct vb_spans *local)
{
	struct vb_transfer transfer = {
		.route = &connection->route,
		.target = responder->qp,
		.stats = &connection->qp->shared->stats,
		.reading = request->op == VB_OP_READ,
		.watched = request->op == VB_OP_WRITE,
	};

	if (request->op == VB_OP_SEND)
		return vb_transfer_send(&transfer, responder, remote, local);
	if (vb_unlikely(!response_fits(connection, request, responder->qp->mtu)))
		return VB_MOVED;
	if (vb_likely(request->op <= VB_OP_READ))
		return vb_transfer_run(&transfer, remote, local);
	if (request->op == VB_OP_FLUSH)
		return request->flush_type & VB_FLUSH_PERSISTENT ? VB_MOVE_BY_RING : VB_MOVED;
	return run_atomic(&transfer, request, remote, local);
}

static bool suits_shortcut(const struct vb_request *request)
{
	return (request->op == VB_OP_WRITE || request->op == VB_OP_READ) && !request->flags &&
	       request->length - 1 < VB_SHORTCUT_BYTES;
}

/* Prepares for the next request to be like this one. */
static void predict(struct connection *connection, const struct vb_responder *responder,
		    const struct vb_request *request, uint64_t epoch)
{
	const struct vb_shm_peer *peer = connection->route.peer;
	struct vb_sq *sq = &connection->qp->sq;

	if (request->op == VB_OP_SEND) {
		vb_store(&sq->next_completion,
			 vb_segment_at(responder->view->segment, responder->qp->held.next_cqe));
	} else if (suits_shortcut(request) && connection->shm->accepts_fences &&
		   peer->block->can_fence && !peer->is_self &&
		   connection->sender.mtu == responder->qp->mtu) {
		vb_shortcut_learn(&connection->shortcut, &connection->route, responder->qp,
				  request->rkey, epoch);
	}
}

static struct outcome run_directly(struct connection *connection, const struct vb_request *request,
				   const struct vb_spans *local)
{
	uint32_t dest_qpn = connection->qp->attr.dest_qp_num;
	struct vb_shm_peer *peer = vb_route_peer(connection->shm, &connection->route, dest_qpn);
	struct outcome outcome = { .verdict = VB_DROP };
	struct vb_responder responder;
	struct vb_spans remote;
	enum vb_moved moved = VB_MOVED;
	uint64_t epoch;

	if (vb_unlikely(!peer || vb_load(&connection->shm->port_down) ||
			!connection->qp->path.local))
		return outcome;
	epoch = vb_load_acquire(&peer->view.segment->epoch);
	outcome.verdict = vb_responder_enter(&responder, &peer->view,
					     vb_segment_qp(peer->view.segment, dest_qpn), dest_qpn);
	if (vb_unlikely(outcome.verdict != VB_OK))
		return outcome;
	outcome.rnr_timer = responder.qp->min_rnr_timer;
	outcome.responder_mtu = responder.qp->mtu;
	outcome.needs_ring = vb_responder_relays(&responder, request);
	outcome.verdict = vb_unlikely(outcome.needs_ring)
				  ? VB_BUSY
				  : vb_admit(&responder, &connection->sender, request);
	if (vb_likely(outcome.verdict == VB_OK))
		outcome.verdict = vb_responder_begin_whole(&responder, request, &remote);
	if (vb_likely(outcome.verdict == VB_OK))
		moved = move_data(connection, &responder, request, &remote, local);
	if (vb_unlikely(moved != VB_MOVED)) {
		outcome.needs_ring = moved == VB_MOVE_BY_RING;
		outcome.verdict = moved == VB_MOVE_FAULT
					  ? vb_responder_reject(&responder, VB_ACCESS_ERROR)
					  : VB_BUSY;
	}
	if (vb_likely(outcome.verdict == VB_OK))
		outcome.verdict = vb_responder_finish(&responder, request);
	if (vb_likely(outcome.verdict == VB_OK)) {
		responder.qp->expected_psn =
			vb_psn_after(connection->sender.psn, request, connection->sender.mtu);
		predict(connection, &responder, request, epoch);
	}
	vb_responder_leave(&responder);
	return outcome;
}

/* Ends the request at the head if its outcome is final. False if it must be tried again. */
static bool conclude(struct connection *connection, const struct vb_request *request,
		     struct outcome outcome)
{
	struct vb_qp *qp = connection->qp;

	if (vb_unlikely(outcome.verdict != VB_OK)) {
		if (outcome.verdict >= VB_INVALID_REQUEST) {
			vb_sq_fail(qp, vb_verdict_status(outcome.verdict));
			return true;
		}
		/* UC does not know that its message was dropped. */
		if (outcome.verdict != VB_DROP || qp->type != IBV_QPT_UC)
			return false;
	} else if (vb_unlikely(!response_fits(connection, request, outcome.responder_mtu))) {
		vb_sq_fail(qp, IBV_WC_BAD_RESP_ERR);
		return true;
	}
	connection->sender.psn =
		vb_psn_after(connection->sender.psn, request, connection->sender.mtu);
	connection->wait = WAIT_NONE;
	vb_sq_complete(qp);
	return true;
}

/* Runs requests until none is left, or one cannot be done now; then `stuck` says why. */
static bool run_queue(struct connection *connection, struct outcome *stuck)
{
	struct vb_qp *qp = connection->qp;

	while (qp->sq.head != vb_sq_limit(qp)) {
		const struct vb_wqe *wqe = vb_sq_at(&qp->sq, qp->sq.head);
		struct vb_spans local;
		enum ibv_wc_status status = vb_sq_start_located(qp, qp->sq.head, &local);

		if (vb_unlikely(status == IBV_WC_SUCCESS && vb_op_is_local(wqe->request.op))) {
			status = vb_wqe_run_local(qp, wqe);
			if (status == IBV_WC_SUCCESS) {
				vb_sq_complete(qp);
				continue;
			}
		}
		if (vb_unlikely(status != IBV_WC_SUCCESS)) {
			vb_sq_fail(qp, status);
			break;
		}
		*stuck = run_directly(connection, &wqe->request, &local);
		if (vb_unlikely(!conclude(connection, &wqe->request, *stuck)))
			return false;
	}
	return true;
}

static enum wait wait_for(enum vb_verdict verdict)
{
	if (verdict == VB_RNR)
		return WAIT_RECEIVE;
	return verdict == VB_BUSY ? WAIT_LOCK : WAIT_ANSWER;
}

/* Starts the wait that a verdict calls for. False if the retries have run out. */
static bool start_wait(struct connection *connection, struct outcome outcome, vb_time now)
{
	struct vb_qp *qp = connection->qp;
	enum wait wait = wait_for(outcome.verdict);
	vb_time duration = VB_NEVER;

	if (wait == WAIT_RECEIVE) {
		vb_hca_count(qp->hca, VB_COUNTER_RCVD_RNR_ERR, 1);
		if (!vb_sq_retry_rnr(qp))
			return false;
		duration = vb_rnr_delay(outcome.rnr_timer);
	} else if (wait == WAIT_ANSWER) {
		duration = vb_ack_timeout(qp->attr.timeout);
	}
	if (connection->wait != wait)
		connection->probe_interval = FIRST_PROBE;
	connection->wait = wait;
	connection->wait_ends = duration == VB_NEVER ? VB_NEVER : now + duration;
	return true;
}

static void wait_and_retry(struct connection *connection, struct outcome outcome)
{
	vb_time now = vb_now(), next;
	bool same = connection->wait == wait_for(outcome.verdict);

	if (same && now < connection->wait_ends) {
		/* Only an attempt that the timer made lengthens the interval. */
		if (connection->timer.armed)
			return;
		connection->probe_interval = VB_MIN(2 * connection->probe_interval, LAST_PROBE);
	} else {
		if (same && connection->wait == WAIT_ANSWER) {
			vb_hca_count(connection->qp->hca, VB_COUNTER_LOCAL_ACK_TIMEOUT_ERR, 1);
			if (!vb_sq_retry(connection->qp))
				return;
		}
		if (!start_wait(connection, outcome, now))
			return;
	}
	next = connection->wait_ends;
	if (!connection->shm->strict || connection->wait == WAIT_LOCK)
		next = VB_MIN(next, now + connection->probe_interval);
	vb_timer_set(&connection->shm->loop->timers, &connection->timer, next);
}

/* Whether a request must wait until the ring has drained. */
static bool needs_empty_ring(struct connection *connection, const struct vb_wqe *wqe)
{
	return !connection->offset && connection->in_ring &&
	       (wqe->fenced || vb_op_is_local(wqe->request.op) ||
		vb_sq_start(connection->qp, connection->position) != IBV_WC_SUCCESS);
}

static uint32_t ring_data_length(const struct vb_request *request)
{
	return request->op == VB_OP_FLUSH ? 0 : request->length;
}

static bool submit_piece(struct connection *connection, const struct vb_wqe *wqe)
{
	struct vb_qp *qp = connection->qp;
	struct vb_shm_peer *peer = connection->route.peer;
	uint32_t rest = ring_data_length(&wqe->request) - connection->offset;
	uint32_t length = VB_MIN(rest, VB_RING_CHUNK);
	struct vb_record *record = vb_ring_reserve(peer, length);

	if (!record && !peer->out) {
		vb_sq_fail(qp, IBV_WC_GENERAL_ERR);
		return false;
	}
	if (!record) {
		vb_list_remove(&connection->starved);
		vb_list_append(&peer->starved, &connection->starved);
		return false;
	}
	if (wqe->request.op <= VB_OP_WRITE &&
	    vb_wqe_gather(qp, wqe, connection->offset, record->data, length) != IBV_WC_SUCCESS) {
		/* Once the ring has drained, starting the request anew finds the same fault. */
		connection->offset = 0;
		return false;
	}
	record->dest_qpn = qp->attr.dest_qp_num;
	record->sender = connection->sender;
	record->sender.psn = connection->psn;
	record->request = wqe->request;
	record->offset = connection->offset;
	record->connection = connection->serial;
	vb_ring_submit(peer, record);
	connection->in_ring++;
	connection->offset += length;
	if (length == rest) {
		connection->psn =
			vb_psn_after(connection->psn, &wqe->request, connection->sender.mtu);
		connection->position++;
		connection->offset = 0;
	}
	return true;
}

static void fill_ring(struct connection *connection)
{
	struct vb_qp *qp = connection->qp;

	if (connection->rewound || !vb_shm_peer_alive(connection->route.peer))
		return;
	while ((int32_t)(vb_sq_limit(qp) - connection->position) > 0) {
		const struct vb_wqe *wqe = vb_sq_at(&qp->sq, connection->position);

		if (needs_empty_ring(connection, wqe) || !submit_piece(connection, wqe))
			break;
	}
}

static bool is_held_back(const struct connection *connection)
{
	return connection->shm->strict && connection->wait != WAIT_NONE && connection->timer.armed;
}

static void send_requests(struct vb_qp *qp)
{
	struct connection *connection = qp->transport_data;
	struct outcome stuck;

	/* A long message may be half sent while the ring holds none of it. */
	if (connection->in_ring ||
	    (connection->offset && vb_shm_peer_alive(connection->route.peer))) {
		fill_ring(connection);
		if (connection->in_ring || connection->offset)
			return;
	}
	connection->offset = 0;
	connection->rewound = false;
	if (is_held_back(connection) || run_queue(connection, &stuck))
		return;
	if (stuck.needs_ring) {
		connection->position = qp->sq.head;
		connection->psn = connection->sender.psn;
		fill_ring(connection);
	}
	if (!connection->in_ring && vb_list_empty(&connection->starved))
		wait_and_retry(connection, stuck);
}

VB_FLATTEN VB_OUT_OF_LINE static bool try_without_shortcut(struct vb_qp *qp)
{
	struct connection *connection = qp->transport_data;
	struct outcome stuck;

	return vb_likely(!connection->in_ring && !connection->offset &&
			 (connection->wait == WAIT_NONE || !connection->shm->strict)) &&
	       run_queue(connection, &stuck);
}

static bool take_shortcut(struct connection *connection, struct vb_qp *qp)
{
	const struct vb_wqe *wqe = vb_sq_at(&qp->sq, qp->sq.head);
	const struct vb_request *request = &wqe->request;
	struct vb_span local = { .addr = (uintptr_t)wqe->sge };
	char *there;

	if (!(connection->shortcut.operations & 1u << request->op) || !suits_shortcut(request) ||
	    connection->route.changes != connection->shortcut.route_changes ||
	    qp->sq.head != qp->sq.started || wqe->status != IBV_WC_SUCCESS ||
	    vb_load(&connection->shm->port_down))
		return false;
	if (!wqe->is_inline &&
	    (wqe->sge_count != 1 ||
	     vb_key_check(&qp->hca->view, vb_wqe_access(qp, wqe), wqe->sge, &local)))
		return false;
	there = vb_shortcut_take(&connection->shortcut, connection->route.peer, request,
				 vb_pointer(local.addr));
	if (!there)
		return false;
	if (request->op == VB_OP_WRITE) {
		vb_store(&qp->sq.last_write_addr, request->addr);
		vb_store(&qp->sq.last_written, there + request->length - 1);
	}
	vb_stats_note(&qp->shared->stats, VB_WAY_MAPPED, request->length);
	vb_sq_complete(qp);
	return true;
}

VB_FLATTEN static bool try_send(struct vb_qp *qp)
{
	while (take_shortcut(qp->transport_data, qp)) {
		if (qp->sq.head == vb_sq_limit(qp))
			return true;
	}
	return try_without_shortcut(qp);
}

static void retry(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	struct vb_qp *qp = vb_container_of(timer, struct connection, timer)->qp;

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
		retry(&vb_container_of(node, struct connection, starved)->timer, 0);
}

static void take_answer(struct connection *connection, const struct vb_record *record)
{
	struct vb_qp *qp = connection->qp;
	const struct vb_wqe *wqe = vb_sq_at(&qp->sq, qp->sq.head);
	struct outcome outcome = { record->verdict, record->rnr_timer, record->responder_mtu,
				   false };
	bool last = record->offset + record->length == ring_data_length(&wqe->request);
	bool lost = outcome.verdict == VB_DROP && qp->type == IBV_QPT_UC;

	if (outcome.verdict == VB_OK) {
		enum ibv_wc_status status = IBV_WC_SUCCESS;

		vb_stats_note(&qp->shared->stats, VB_WAY_RING, record->length);
		if (vb_op_fetches(wqe->request.op))
			status = vb_wqe_scatter(qp, wqe, record->offset, record->data,
						record->length);
		if (status != IBV_WC_SUCCESS) {
			vb_sq_fail(qp, status);
			return;
		}
	}
	if ((!last && (outcome.verdict == VB_OK || lost)) ||
	    conclude(connection, &wqe->request, outcome))
		return;
	connection->rewound = true;
	connection->offset = 0;
	wait_and_retry(connection, outcome);
}

static const struct vb_transport transport;

void vb_connection_answered(struct vb_shm *shm, const struct vb_record *record)
{
	struct vb_qp *qp = vb_hca_find_qp(shm->hca, record->sender.qpn);
	struct connection *connection =
		qp && qp->transport == &transport ? qp->transport_data : NULL;

	if (!connection || connection->serial != record->connection)
		return;
	vb_spin_lock(&qp->lock);
	connection->in_ring--;
	if (vb_sq_limit(qp) == qp->sq.head)
		connection->rewound = true;
	if (!connection->rewound)
		take_answer(connection, record);
	if (!connection->in_ring && !(connection->rewound && connection->timer.armed))
		send_requests(qp);
	vb_spin_unlock(&qp->lock);
}

static void stop(struct connection *connection)
{
	vb_timer_cancel(&connection->shm->loop->timers, &connection->timer);
	vb_list_remove(&connection->starved);
	connection->wait = WAIT_NONE;
	connection->rewound = true;
	connection->offset = 0;
}

static void changed(struct vb_qp *qp, enum ibv_qp_state from)
{
	struct connection *connection = qp->transport_data;
	enum ibv_qp_state state = vb_qp_state(qp);

	connection->sender.pkey = qp->shared->pkey;
	if (state == IBV_QPS_RTS && from == IBV_QPS_RTR)
		connection->sender.psn = qp->attr.sq_psn;
	if (state == IBV_QPS_ERR || state == IBV_QPS_SQE || from == IBV_QPS_SQE)
		stop(connection);
}

static void detach(struct vb_qp *qp)
{
	struct connection *connection = qp->transport_data;

	stop(connection);
	vb_shm_route_clear(&connection->route);
	free(connection);
}

static const struct vb_transport transport = {
	.try_send = try_send,
	.send = send_requests,
	.changed = changed,
	.detach = detach,
};

int vb_shm_connect(struct vb_shm *shm, struct vb_qp *qp)
{
	struct connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return -ENOMEM;
	shm->connection_serial = shm->connection_serial % UINT32_MAX + 1;
	*connection = (struct connection){
		.shm = shm,
		.qp = qp,
		.sender = { qp->qpn, 0, qp->shared->pkey, (uint8_t)qp->type,
			    (uint8_t)qp->attr.path_mtu },
		.timer.fire = retry,
		.serial = shm->connection_serial,
	};
	vb_list_init(&connection->starved);
	/* The peer need not exist yet; if it does, the first request will be as quick as the rest.
	 */
	if (qp->path.local)
		vb_route_find(shm, &connection->route, qp->attr.dest_qp_num);
	qp->transport = &transport;
	qp->transport_data = connection;
	return 0;
}
