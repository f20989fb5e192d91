/* The QP state machine and its attributes: IBTA volume 1, sections 10.3 and 11.2.5.2. */
#include "core/events.h"
#include "core/receive.h"
#include "core/sq.h"
#include "util/log.h"

#include <errno.h>

#define A(name) IBV_QP_##name
#define PLACE (A(PKEY_INDEX) | A(PORT))
#define PEER (A(AV) | A(PATH_MTU) | A(DEST_QPN) | A(RQ_PSN))
#define RESPONDING (A(MAX_DEST_RD_ATOMIC) | A(MIN_RNR_TIMER))
#define RETRYING (A(TIMEOUT) | A(RETRY_CNT) | A(RNR_RETRY) | A(MAX_QP_RD_ATOMIC))
#define MIGRATION (A(ALT_PATH) | A(PATH_MIG_STATE))
#define RUNNING (A(CUR_STATE) | A(ACCESS_FLAGS) | MIGRATION)
#define QP_RIGHTS                                                                                  \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | VB_ACCESS_FLUSH_GLOBAL |                  \
	 VB_ACCESS_FLUSH_PERSISTENT)

enum column {
	UD,
	UC,
	RC,
	XRC_SEND,
	XRC_RECV,
	COLUMNS
};

struct transition {
	enum ibv_qp_state from, to;
	int required[COLUMNS], optional[COLUMNS];
};

#define CONNECTED(mask) mask, mask, mask, mask
#define WHILE_SENDING                                                                              \
	{                                                                                          \
		A(CUR_STATE) | A(QKEY), RUNNING, RUNNING | A(MIN_RNR_TIMER), RUNNING,              \
			RUNNING | A(MIN_RNR_TIMER)                                                 \
	}
#define DRAINED (A(PKEY_INDEX) | A(AV) | A(ACCESS_FLAGS) | MIGRATION)

/* Besides these, any state may go to RESET or ERR, with no attributes. */
static const struct transition transitions[] = {
	{ IBV_QPS_RESET, IBV_QPS_INIT,
	  .required = { PLACE | A(QKEY), CONNECTED(PLACE | A(ACCESS_FLAGS)) } },
	{ IBV_QPS_INIT, IBV_QPS_INIT,
	  .optional = { PLACE | A(QKEY), CONNECTED(PLACE | A(ACCESS_FLAGS)) } },
	{ IBV_QPS_INIT, IBV_QPS_RTR,
	  .required = { 0, PEER, PEER | RESPONDING, PEER, PEER | RESPONDING },
	  .optional = { A(PKEY_INDEX) | A(QKEY),
			CONNECTED(A(ALT_PATH) | A(ACCESS_FLAGS) | A(PKEY_INDEX)) } },
	{ IBV_QPS_RTR, IBV_QPS_RTS,
	  .required = { A(SQ_PSN), A(SQ_PSN), A(SQ_PSN) | RETRYING, A(SQ_PSN) | RETRYING,
			A(SQ_PSN) | A(TIMEOUT) },
	  .optional = WHILE_SENDING },
	{ IBV_QPS_RTS, IBV_QPS_RTS, .optional = WHILE_SENDING },
	{ IBV_QPS_RTS, IBV_QPS_SQD,
	  .optional = { A(EN_SQD_ASYNC_NOTIFY), CONNECTED(A(EN_SQD_ASYNC_NOTIFY)) } },
	{ IBV_QPS_SQD, IBV_QPS_RTS, .optional = WHILE_SENDING },
	{ IBV_QPS_SQD, IBV_QPS_SQD,
	  .optional = { A(PKEY_INDEX) | A(QKEY), DRAINED, DRAINED | A(PORT) | RETRYING | RESPONDING,
			DRAINED | A(PORT) | RETRYING,
			DRAINED | A(PORT) | A(TIMEOUT) | RESPONDING } },
	{ IBV_QPS_SQE, IBV_QPS_RTS,
	  .optional = { A(CUR_STATE) | A(QKEY), A(CUR_STATE) | A(ACCESS_FLAGS) } },
};

static const char *state_name(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return (size_t)state < VB_LEN(names) ? names[state] : "an unknown state";
}

static enum column column_of(enum ibv_qp_type type)
{
	if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV)
		return type == IBV_QPT_XRC_SEND ? XRC_SEND : XRC_RECV;
	if (type == IBV_QPT_UD || type == IBV_QPT_UC)
		return type == IBV_QPT_UD ? UD : UC;
	return RC;
}

/* iWARP's connection manager sets what it has negotiated, so any mask will do. */
static int check_iwarp_transition(const struct vb_qp *qp, enum ibv_qp_state from,
				  enum ibv_qp_state to)
{
	if (to > IBV_QPS_SQD || from == IBV_QPS_ERR || (to < from && from >= IBV_QPS_RTS))
		return vb_refuse(EINVAL, "QP %#x cannot go from %s to %s", qp->qpn,
				 state_name(from), state_name(to));
	if (to == IBV_QPS_RTS && !qp->transport_data)
		return vb_fail(EINVAL, "an iWARP QP connects only through librdmacm");
	return 0;
}

static int check_transition(const struct vb_qp *qp, enum ibv_qp_state from, enum ibv_qp_state to,
			    int mask)
{
	enum column column = column_of(qp->type);
	bool known = to == IBV_QPS_RESET || to == IBV_QPS_ERR;
	int required = 0, allowed = IBV_QP_STATE;

	if (qp->hca->kind == VB_KIND_IWARP)
		return known ? 0 : check_iwarp_transition(qp, from, to);
	for (const struct transition *t = transitions; t < transitions + VB_LEN(transitions); t++) {
		if (t->from == from && t->to == to) {
			known = true;
			required = t->required[column];
			allowed |= required | t->optional[column];
		}
	}
	if (!known)
		return vb_refuse(EINVAL, "QP %#x cannot go from %s to %s", qp->qpn,
				 state_name(from), state_name(to));
	if ((mask & required) != required || (mask & ~allowed))
		return vb_refuse(EINVAL,
				 "QP %#x, %s to %s: the mask lacks %#x and has %#x too many",
				 qp->qpn, state_name(from), state_name(to), required & ~mask,
				 mask & ~allowed);
	return 0;
}

static int check_values(const struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct {
		int bit;
		bool valid;
		const char *name;
	} checks[] = {
#define CHECK(bit, field, test) { A(bit), !(mask & A(bit)) || (test), #field }
		CHECK(CUR_STATE, cur_qp_state, attr->cur_qp_state == vb_qp_state(qp)),
		CHECK(PORT, port_num, attr->port_num == VB_PORT),
		CHECK(PKEY_INDEX, pkey_index, attr->pkey_index < qp->hca->pkey_count),
		CHECK(PATH_MTU, path_mtu,
		      attr->path_mtu >= IBV_MTU_256 && attr->path_mtu <= IBV_MTU_4096),
		CHECK(DEST_QPN, dest_qp_num, attr->dest_qp_num <= VB_MULTICAST_QPN),
		CHECK(TIMEOUT, timeout, attr->timeout <= 31),
		CHECK(RETRY_CNT, retry_cnt, attr->retry_cnt <= 7),
		CHECK(RNR_RETRY, rnr_retry, attr->rnr_retry <= 7),
		CHECK(MIN_RNR_TIMER, min_rnr_timer, attr->min_rnr_timer <= 31),
		CHECK(MAX_QP_RD_ATOMIC, max_rd_atomic,
		      attr->max_rd_atomic <= VB_MAX_INIT_RD_ATOMIC),
		CHECK(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic,
		      attr->max_dest_rd_atomic <= VB_MAX_RD_ATOMIC),
	};

	if ((mask & A(ALT_PATH)) ||
	    ((mask & A(PATH_MIG_STATE)) && attr->path_mig_state != IBV_MIG_MIGRATED))
		return vb_refuse(EOPNOTSUPP, "there is no automatic path migration");
	for (size_t i = 0; i < VB_LEN(checks); i++) {
		if (!checks[i].valid)
			return vb_refuse(EINVAL, "QP %#x: %s is out of range", qp->qpn,
					 checks[i].name);
	}
	return 0;
}

static void copy_attributes(struct vb_qp *qp, const struct ibv_qp_attr *from, int mask)
{
	struct ibv_qp_attr *to = &qp->attr;

#define COPY(bit, field) (to->field = mask & A(bit) ? from->field : to->field)
	COPY(ACCESS_FLAGS, qp_access_flags);
	COPY(PKEY_INDEX, pkey_index);
	COPY(QKEY, qkey);
	COPY(AV, ah_attr);
	COPY(PATH_MTU, path_mtu);
	COPY(TIMEOUT, timeout);
	COPY(RETRY_CNT, retry_cnt);
	COPY(RNR_RETRY, rnr_retry);
	COPY(RQ_PSN, rq_psn);
	COPY(SQ_PSN, sq_psn);
	COPY(MAX_QP_RD_ATOMIC, max_rd_atomic);
	COPY(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	COPY(MIN_RNR_TIMER, min_rnr_timer);
	COPY(DEST_QPN, dest_qp_num);
	COPY(EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify);
	to->qp_access_flags &= QP_RIGHTS;
	to->rq_psn &= VB_PSN_MASK;
	to->sq_psn &= VB_PSN_MASK;
	if ((mask & A(TIMEOUT)) && qp->hca->ack_timeout)
		to->timeout = qp->hca->ack_timeout;
}

/* Responders read these without a lock, so a field that keeps its value is left alone. */
static void share_attributes(struct vb_qp *qp)
{
	const struct ibv_qp_attr *attr = &qp->attr;
	struct vb_qp_shared *shared = qp->shared;

#define SHARE(field, value) (shared->field != (value) ? shared->field = (value) : 0)
	SHARE(access, attr->qp_access_flags);
	SHARE(qkey, attr->qkey);
	SHARE(dest_qpn, attr->dest_qp_num);
	SHARE(pkey_index, attr->pkey_index);
	SHARE(pkey, qp->hca->pkeys[attr->pkey_index]);
	SHARE(mtu, (uint8_t)attr->path_mtu);
	SHARE(min_rnr_timer, attr->min_rnr_timer);
	SHARE(max_dest_rd_atomic, attr->max_dest_rd_atomic);
	SHARE(dest_is_local, qp->path.local);
	if (!vb_addr_equal(&shared->dest, &qp->path.dest))
		shared->dest = qp->path.dest;
}

/* Sets the attributes and finds a transport, or changes nothing. */
static int apply(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask, enum ibv_qp_state to)
{
	struct ibv_qp_attr old_attr = qp->attr;
	struct vb_path old_path = qp->path;
	int err = 0;

	copy_attributes(qp, attr, mask);
	if ((mask & A(AV)) && qp->hca->kind != VB_KIND_IWARP)
		err = vb_path_init(&qp->path, qp->hca, &attr->ah_attr);
	if (!err && !qp->ops && to >= IBV_QPS_RTR && to <= IBV_QPS_SQD) {
		qp->shared->expected_psn = qp->attr.rq_psn;
		qp->shared->established = false;
		share_attributes(qp);
		err = qp->hca->ops->connect(qp->hca, qp);
		vb_hca_count(qp->hca, VB_COUNTER_QPS_CONNECTED, !err && qp->type != IBV_QPT_UD);
	}
	if (err) {
		qp->attr = old_attr;
		qp->path = old_path;
	}
	share_attributes(qp);
	return err;
}

static void enter(struct vb_qp *qp, enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
	uint32_t expected = from;
	enum ibv_qp_state told = qp->told;

	if (to == IBV_QPS_RTS && from == IBV_QPS_SQE)
		vb_sq_flush(qp);
	/* An error that a responder has raised meanwhile stays. */
	if (!atomic_compare_exchange_strong(&qp->shared->state, &expected, to))
		return;
	if (to == IBV_QPS_RTS && from != IBV_QPS_RTS)
		vb_sq_refill_retries(qp);
	if (to != from)
		qp->sq.announce_drain = to == IBV_QPS_SQD && (mask & A(EN_SQD_ASYNC_NOTIFY)) &&
					qp->attr.en_sqd_async_notify;
	qp->told = to;
	if (!qp->ops)
		return;
	qp->ops->changed(qp, from == IBV_QPS_SQE ? from : told);
	vb_sq_check_drained(qp);
	if (to == IBV_QPS_RTS && from == IBV_QPS_SQD && qp->sq.started != qp->sq.tail)
		qp->ops->send(qp);
}

static int reset(struct vb_qp *qp)
{
	if (!vb_qp_empty(qp)) {
		atomic_store(&qp->shared->state, IBV_QPS_ERR);
		return vb_fail(EBUSY,
			       "cannot reset QP %#x while a stopped process is sending to it",
			       qp->qpn);
	}
	vb_qp_reset_attributes(qp);
	return 0;
}

int vb_qp_modify(struct vb_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state from, to;
	int err;

	/* Like Linux, we overlook what an XRC QP's direction has no use for. */
	if (qp->type == IBV_QPT_XRC_SEND)
		mask &= ~RESPONDING;
	else if (qp->type == IBV_QPT_XRC_RECV)
		mask &= ~(RETRYING & ~A(TIMEOUT));

	vb_spin_lock(&qp->lock);
	from = vb_qp_state(qp);
	to = mask & IBV_QP_STATE ? attr->qp_state : from;
	/* On iWARP, SQD closes the connection, and one that has ended is closed enough. */
	if (qp->hca->kind == VB_KIND_IWARP && to == IBV_QPS_SQD && from != IBV_QPS_RTS &&
	    from != IBV_QPS_SQD)
		to = IBV_QPS_ERR;
	err = check_transition(qp, from, to, mask);
	if (!err)
		err = check_values(qp, attr, mask);
	if (!err && to != IBV_QPS_RESET)
		err = apply(qp, attr, mask, to);
	if (!err && to != IBV_QPS_RESET)
		enter(qp, from, to, mask);
	vb_spin_unlock(&qp->lock);
	if (err)
		return err;
	if (from >= IBV_QPS_RTR)
		vb_queue_mem_new_epoch(qp->hca->mem_ref.queue_mem);
	if (to == IBV_QPS_RESET)
		return reset(qp);
	if (to == IBV_QPS_ERR && !vb_qp_process_events(qp))
		vb_queue_mem_ref_call_owner(&qp->hca->mem_ref, qp->shared);
	return 0;
}

void vb_qp_query(struct vb_qp *qp, struct ibv_qp_attr *attr)
{
	vb_spin_lock(&qp->lock);
	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = vb_qp_state(qp);
	attr->sq_draining = attr->qp_state == IBV_QPS_SQD && qp->sq.head != qp->sq.started;
	vb_spin_unlock(&qp->lock);
}
