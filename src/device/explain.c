#include "device/explain.h"

#include "core/sq.h"
#include "util/log.h"
#include "util/units.h"

#include <stdio.h>

/* When a host goes, thousands of QPs can fail at once. */
#define LINES_PER_SECOND 20

struct phrase {
	char text[256];
};

static bool may_speak(struct vb_device *device)
{
	vb_time second = vb_now() / VB_SECOND;

	if (atomic_exchange(&device->explained_at, second) != second)
		vb_store(&device->explained, 0);
	return atomic_fetch_add(&device->explained, 1) < LINES_PER_SECOND;
}

static struct phrase name_peer(const struct vb_path *path, uint32_t qpn)
{
	struct phrase peer;

	if (path->local)
		snprintf(peer.text, sizeof(peer.text), "QP %#x on this host", qpn);
	else if (path->global)
		snprintf(peer.text, sizeof(peer.text), "QP %#x at %s", qpn,
			 vb_addr_format(&path->dest).text);
	else if (path->dlid)
		snprintf(peer.text, sizeof(peer.text), "QP %#x at LID %u", qpn, path->dlid);
	else
		snprintf(peer.text, sizeof(peer.text), "its peer");
	return peer;
}

/* Without --netdev every host is 127.0.0.1, so a peer elsewhere is taken for one here. */
static bool may_be_elsewhere(const struct vb_device *device, const struct vb_qp *qp)
{
	return qp->path.local && !device->nic.config->netdev[0] &&
	       !vb_load(&qp->shared->stats.requests) && !qp->shared->established;
}

static struct phrase explain_silence(const struct vb_device *device, const struct vb_qp *qp)
{
	const struct vb_host_process *peer =
		&device->nic.host->processes[vb_qpn_slot(qp->attr.dest_qp_num)];
	const char *cause = "the path is down, or the peer has gone or is not connected to this QP";
	const char *hint = "";
	vb_time timeout = vb_ack_timeout(qp->attr.timeout);
	unsigned tries = qp->attr.retry_cnt + 1u;
	struct phrase why;

	if (!device->nic.port.up)
		cause = "the port is down";
	else if (qp->path.local && !vb_load(&peer->id))
		cause = "the peer's process has ended";
	else if (qp->path.local && !device->nic.config->wire)
		cause = "the peer's QP is not ready, or has another QP number, PSN or partition in "
			"mind";
	if (device->nic.port.up && may_be_elsewhere(device, qp))
		hint = " (a peer on another machine needs --netdev, and one here the same --dir)";
	if (timeout == VB_NEVER)
		snprintf(why.text, sizeof(why.text), "no answer; probably %s%s", cause, hint);
	else
		snprintf(why.text, sizeof(why.text), "no answer for %s (%u tries); probably %s%s",
			 vb_format_duration(timeout * tries).text, tries, cause, hint);
	return why;
}

static const char *cause_of(enum ibv_wc_status status)
{
	static const char *const causes[] = {
		[IBV_WC_LOC_LEN_ERR] = "its length is wrong for this operation or this MTU",
		[IBV_WC_LOC_PROT_ERR] = "a local key, range or access right is wrong",
		[IBV_WC_MW_BIND_ERR] = "the window's state, region, range or rights forbid it",
		[IBV_WC_BAD_RESP_ERR] = "the answer made no sense; probably the path MTUs differ",
		[IBV_WC_REM_INV_REQ_ERR] =
			"the peer refused it at once; probably its receive buffer is "
			"too short, its QP lacks the access flag, or an address or "
			"MTU is wrong",
		[IBV_WC_REM_ACCESS_ERR] =
			"the peer refused it at once; the remote key, range or access "
			"right is wrong",
		[IBV_WC_REM_OP_ERR] =
			"the peer could not finish it; probably its receive request has "
			"a wrong key",
		[IBV_WC_RNR_RETRY_EXC_ERR] =
			"the peer had no receive request posted, and rnr_retry ran "
			"out",
	};

	if ((size_t)status < VB_LEN(causes) && causes[status])
		return causes[status];
	return "the transport could not carry it";
}

void vb_explain_request(struct vb_hca *hca, struct vb_qp *qp, enum ibv_wc_status status)
{
	static const char *const operations[] = {
		[VB_OP_SEND] = "SEND",
		[VB_OP_WRITE] = "WRITE",
		[VB_OP_READ] = "READ",
		[VB_OP_COMPARE_SWAP] = "compare-and-swap",
		[VB_OP_FETCH_ADD] = "fetch-and-add",
		[VB_OP_FLUSH] = "FLUSH",
		[VB_OP_ATOMIC_WRITE] = "ATOMIC WRITE",
		[VB_OP_INVALIDATE] = "invalidation",
		[VB_OP_BIND] = "bind",
	};
	struct vb_device *device = vb_device_of(hca);
	const struct vb_wqe *wqe = vb_sq_at(&qp->sq, qp->sq.head);
	struct phrase peer = qp->type == IBV_QPT_UD
				     ? name_peer(&wqe->datagram.path, wqe->datagram.qpn)
				     : name_peer(&qp->path, qp->attr.dest_qp_num);

	if (status != IBV_WC_WR_FLUSH_ERR && may_speak(device))
		vb_warn("QP %#x failed on a %s of %u bytes with %s: %s", qp->qpn,
			operations[wqe->request.op], wqe->request.length, peer.text,
			status == IBV_WC_RETRY_EXC_ERR ? explain_silence(device, qp).text
						       : cause_of(status));
}

void vb_explain_event(struct vb_device *device, const struct vb_event *event)
{
	const struct vb_qp *qp = event->qp;
	bool access = event->type == IBV_EVENT_QP_ACCESS_ERR;

	if (event->type == IBV_EVENT_CQ_ERR && may_speak(device))
		vb_warn("a CQ of %u entries overflowed, which ends the QPs that use it: poll it "
			"sooner "
			"or make it larger",
			event->cq->capacity);
	if ((access || event->type == IBV_EVENT_QP_REQ_ERR) && may_speak(device))
		vb_warn("QP %#x failed: %s sent a request %s", qp->qpn,
			name_peer(&qp->path, qp->attr.dest_qp_num).text,
			access ? "with a wrong key, range or access right"
			       : "that it does not allow or cannot understand");
}

void vb_device_fail(struct vb_device *device, const char *reason)
{
	struct vb_hca *hca = &device->nic.hca;

	if (atomic_exchange(&device->dead, true))
		return;
	vb_warn("%s has failed: %s", vb_device_name(device), reason);
	vb_hca_announce(hca, (struct vb_event){ .type = IBV_EVENT_DEVICE_FATAL });
	for (uint32_t slot = 0; slot < hca->qp_slots.used; slot++) {
		if (hca->qps[slot])
			vb_qp_break(hca->qps[slot], VB_NO_EVENT);
	}
}
