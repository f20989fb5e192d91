/* UD: each request goes by shared memory, by the wire, or to a group by both. */
#include "device/route.h"
#include "transport/roce/transport.h"
#include "transport/shm/shm.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

#define RETRY_INTERVAL (50 * VB_US)
/* A receiver that stays busy this long is stopped, and loses what is sent to it meanwhile. */
#define PATIENCE (500 * VB_MS)

struct sender {
	struct vb_shm_route route;
	struct vb_device *device;
	struct vb_qp *qp;
	uint32_t next_member; /* of the group that the oldest request goes to */
	uint32_t stuck_qpn;   /* the receiver that was last found busy, and since when */
	vb_time stuck_since;
	struct vb_timer timer;
	bool used_wire;
};

static enum vb_shm_sent send_locally(struct sender *sender, struct vb_shm_datagram *datagram,
				     uint32_t qpn)
{
	enum vb_shm_sent sent;

	datagram->dest_qpn = qpn;
	sent = vb_shm_send_datagram(sender->device->shm, &sender->route, datagram);
	if (sent != VB_SHM_LATER) {
		if (sent == VB_SHM_SENT && sender->stuck_qpn == qpn)
			sender->stuck_qpn = 0;
		return sent;
	}
	if (sender->stuck_qpn != qpn) {
		sender->stuck_qpn = qpn;
		sender->stuck_since = vb_now();
	}
	return vb_now() - sender->stuck_since > PATIENCE ? VB_SHM_SENT : VB_SHM_LATER;
}

static enum vb_shm_sent send_to_members(struct sender *sender, struct vb_shm_datagram *datagram)
{
	const struct vb_host *host = sender->device->host;
	uint32_t used = vb_load_acquire(&host->attachments_used);

	for (; sender->next_member < used; sender->next_member++) {
		const struct vb_attachment *member = &host->attachments[sender->next_member];
		uint32_t qpn = vb_load_acquire(&member->qpn);
		enum vb_shm_sent sent;

		if (!qpn || !vb_addr_equal(&member->group, &datagram->wqe->datagram.path.dest))
			continue;
		sent = send_locally(sender, datagram, qpn);
		if (sent != VB_SHM_SENT)
			return sent;
	}
	sender->next_member = 0;
	return VB_SHM_SENT;
}

static enum vb_shm_sent send_one(struct sender *sender, struct vb_shm_datagram *datagram,
				 enum ibv_wc_status *status)
{
	struct vb_device *device = sender->device;
	const struct vb_datagram_dest *dest = &datagram->wqe->datagram;
	bool roce = device->hca.kind == VB_KIND_ROCE;
	bool group = dest->path.global && vb_addr_is_multicast(&dest->path.dest);
	bool wired = roce && device->config->wire;
	bool by_wire =
		wired || (roce && !dest->path.local && (!group || device->config->netdev[0]));
	enum vb_shm_sent sent = VB_SHM_SENT;

	if (by_wire && !datagram->locked)
		return VB_SHM_NEEDS_LOCK;
	if (!wired && group && dest->qpn == VB_MULTICAST_QPN)
		sent = send_to_members(sender, datagram);
	else if (!wired && dest->path.local)
		sent = send_locally(sender, datagram, dest->qpn);
	if (by_wire && sent == VB_SHM_SENT) {
		*status = vb_wire_send_datagram(device, datagram->qp, datagram->wqe);
		sender->used_wire = true;
	}
	return sent;
}

static bool send_all(struct vb_qp *qp, bool locked)
{
	struct sender *sender = qp->transport_data;

	while (qp->sq.head != vb_sq_limit(qp)) {
		struct vb_spans data;
		struct vb_shm_datagram datagram = { qp, vb_sq_at(&qp->sq, qp->sq.head), &data, 0,
						    locked };
		enum ibv_wc_status status = vb_sq_start_located(qp, qp->sq.head, &data);

		if (vb_sq_may_need_partner(qp, status)) {
			if (!locked)
				return false;
			status = vb_wqe_locate(qp, datagram.wqe, 0, datagram.wqe->request.length,
					       &data);
		}
		if (status == IBV_WC_SUCCESS && send_one(sender, &datagram, &status) != VB_SHM_SENT)
			return false;
		if (status == IBV_WC_SUCCESS)
			vb_sq_complete(qp);
		else
			vb_sq_fail(qp, status);
	}
	return true;
}

static bool try_send(struct vb_qp *qp)
{
	return send_all(qp, false);
}

static void send_requests(struct vb_qp *qp)
{
	struct sender *sender = qp->transport_data;
	struct vb_device *device = sender->device;

	if (!send_all(qp, true) && !sender->timer.armed)
		vb_timer_set(&device->loop.timers, &sender->timer, vb_now() + RETRY_INTERVAL);
	if (sender->used_wire && device->wire)
		vb_wire_flush(device);
	sender->used_wire = false;
}

static void retry(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	struct vb_qp *qp = vb_container_of(timer, struct sender, timer)->qp;

	vb_spin_lock(&qp->lock);
	send_requests(qp);
	vb_spin_unlock(&qp->lock);
}

static void changed(struct vb_qp *qp, enum ibv_qp_state from VB_UNUSED)
{
	struct sender *sender = qp->transport_data;

	if (qp->sq.head == qp->sq.started)
		sender->next_member = 0;
}

static void detach(struct vb_qp *qp)
{
	struct sender *sender = qp->transport_data;

	vb_timer_cancel(&sender->device->loop.timers, &sender->timer);
	vb_shm_route_clear(&sender->route);
	free(sender);
}

static const struct vb_transport transport = {
	.try_send = try_send,
	.send = send_requests,
	.changed = changed,
	.detach = detach,
};

/* Whether packets may come: from other hosts, or from a process here that has --wire. */
static bool expects_packets(const struct vb_device *device)
{
	for (uint32_t slot = 0; slot < VB_SLOTS; slot++) {
		if (vb_route_is_wired(device, slot))
			return true;
	}
	return device->hca.kind == VB_KIND_ROCE && device->config->netdev[0];
}

int vb_datagram_connect(struct vb_device *device, struct vb_qp *qp)
{
	int err = expects_packets(device) ? vb_wire_listen(device) : 0;
	struct sender *sender = err ? NULL : malloc(sizeof(*sender));

	if (!sender)
		return err ? err : -ENOMEM;
	*sender = (struct sender){ .device = device, .qp = qp, .timer.fire = retry };
	qp->transport = &transport;
	qp->transport_data = sender;
	return 0;
}

int vb_datagram_attach(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group)
{
	int err;

	if (qp->type != IBV_QPT_UD || !vb_addr_is_multicast(group))
		return vb_refuse(EINVAL,
				 "only a UD QP can be attached, and only to a multicast GID");
	err = vb_link_attach(device->link, qp->qpn, group);
	if (err < 0 || !expects_packets(device))
		return VB_MIN(err, 0);
	err = vb_wire_join(device, qp, group);
	if (err)
		vb_link_detach(device->link, qp->qpn, group);
	return err;
}

int vb_datagram_detach(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group)
{
	int err = vb_link_detach(device->link, qp->qpn, group);

	if (err < 0 && !vb_load(&device->dead))
		return err;
	if (device->wire)
		vb_wire_leave(device, qp, group);
	return 0;
}

bool vb_datagram_group_of(const struct vb_device *device, uint32_t qpn, struct vb_addr *group)
{
	const struct vb_host *host = device->host;

	for (uint32_t i = 0; i < vb_load_acquire(&host->attachments_used); i++) {
		if (vb_load_acquire(&host->attachments[i].qpn) == qpn) {
			*group = host->attachments[i].group;
			return true;
		}
	}
	return false;
}
