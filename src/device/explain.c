#include "device/explain.h"

#include "core/sq.h"
#include "device/route.h"
#include "util/log.h"
#include "util/units.h"

#include <stdio.h>

/* When a host goes, thousands of QPs can fail at once. */
#define LINES_PER_SECOND 20

struct phrase {
	char text[320];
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
	else if (path->slid)
		snprintf(peer.text, sizeof(peer.text), "QP %#x at LID %u", qpn, path->dlid);
	else if (path->global)
		snprintf(peer.text, sizeof(peer.text), "QP %#x at %s", qpn,
			 vb_addr_format(&path->dest).text);
	else
		snprintf(peer.text, sizeof(peer.text), "its peer");
	return peer;
}

/* Without --netdev every host has the same address, so a peer elsewhere is taken for one here. */
static const char *hint_of_elsewhere(const struct vb_device *device, const struct vb_qp *qp)
{
	if (!qp->path.local || device->nic.config->netdev[0] ||
	    vb_load(&qp->shared->stats.requests) || qp->shared->established)
		return "";
	if (device->nic.hca.kind == VB_KIND_IB)
		return " (InfiniBand reaches no other machine, and a peer here needs the same "
		       "--dir)";
	return " (a peer on another machine needs --netdev, and one here the same --dir)";
}

/* For an InfiniBand path that leads to no port, or not to that of its QP. */
static struct phrase blame_lid(const struct vb_device *device, const struct vb_path *path)
{
	const struct vb_host *host = device->nic.host;
	unsigned lids = vb_load(&host->port_count);
	struct phrase why;

	if (path->dlid < 1 || path->dlid > lids)
		snprintf(why.text, sizeof(why.text),
			 "no port has LID %u: set ah_attr.dlid to what ibv_query_port gives the "
			 "peer "
			 "(this port has %u)",
			 path->dlid, path->slid);
	else if (path->global && !vb_port_has_gid(&host->ports[path->dlid - 1], &path->dest))
		snprintf(why.text, sizeof(why.text),
			 "the port with LID %u does not have the GID %s", path->dlid,
			 vb_addr_format(&path->dest).text);
	else
		snprintf(why.text, sizeof(why.text),
			 "LID %u is that of another device than the one with that QP", path->dlid);
	return why;
}

static const char *likely_cause(const struct vb_device *device, const struct vb_qp *qp)
{
	const struct vb_host *host = device->nic.host;
	const struct vb_host_process *peer = &host->processes[vb_qpn_slot(qp->attr.dest_qp_num)];

	if (!device->nic.port.up)
		return "the port is down";
	if (!qp->path.local && vb_host_find_port(host, &qp->path.dest) >= 0)
		return "that GID is of another device than the one with that QP";
	if (qp->path.local && !host->ports[qp->path.port].up)
		return "the peer's port is down";
	if (qp->path.local && !vb_load(&peer->id))
		return "the peer's process has ended";
	if (qp->path.local && !device->nic.config->wire)
		return "the peer's QP is not ready, or has another QP number, PSN or partition in "
		       "mind";
	return "the path is down, or the peer has gone or is not connected to this QP";
}

static struct phrase explain_silence(const struct vb_device *device, const struct vb_qp *qp)
{
	vb_time timeout = vb_ack_timeout(qp->attr.timeout);
	unsigned tries = qp->attr.retry_cnt + 1u;
	bool up = device->nic.port.up;
	char wait[64] = "";
	struct phrase why;

	if (timeout != VB_NEVER)
		snprintf(wait, sizeof(wait), " for %s (%u tries)",
			 vb_format_duration(timeout * tries).text, tries);
	if (up && device->nic.hca.kind == VB_KIND_IB && !qp->path.local)
		snprintf(why.text, sizeof(why.text), "no answer%s; %.160s", wait,
			 blame_lid(device, &qp->path).text);
	else
		snprintf(why.text, sizeof(why.text), "no answer%s; probably %s%s", wait,
			 likely_cause(device, qp), up ? hint_of_elsewhere(device, qp) : "");
	return why;
}

void vb_explain_address(struct vb_device *device, const struct vb_path *path)
{
	if (device->nic.hca.kind == VB_KIND_IB && !path->local &&
	    path->dlid < VB_FIRST_MULTICAST_LID && !atomic_exchange(&device->explained_lid, true))
		vb_warn("what is sent with this address handle will be lost, since %s",
			blame_lid(device, path).text);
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
