/* UD: each request goes by shared memory, by the wire, or to a group by both. */
#include "device/datagram.h"

#include "device/transports.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

#define RETRY_INTERVAL (50 * VB_US)
/* A receiver that stays busy this long is stopped, and loses what is sent to it meanwhile. */
#define PATIENCE (500 * VB_MS)

struct sender {
	struct vb_peer_route route;
	struct vb_device *device;
	struct vb_qp *qp;
	uint32_t next_member; /* of the group that the oldest request goes to */
	uint32_t stuck_qpn;   /* the receiver that was last found busy, and since when */
	vb_time stuck_since;
	struct vb_timer timer;
	bool used_wire;
};

static enum vb_datagram_result send_by(struct vb_device *device, enum vb_transport_id id,
				       struct vb_datagram *datagram)
{
	if (vb_likely(device->transports[id]) || vb_transport_open(device, id) == 0)
		return device->transports[id]->ops->send_datagram(device->transports[id], datagram);
	datagram->status = IBV_WC_GENERAL_ERR;
	return VB_DATAGRAM_SENT;
}

static enum vb_datagram_result send_locally(struct sender *sender, struct vb_datagram *datagram,
					    uint32_t qpn)
{
	enum vb_datagram_result sent;

	datagram->dest_qpn = qpn;
	sent = send_by(sender->device, VB_TRANSPORT_SHM, datagram);
	if (sent != VB_DATAGRAM_LATER) {
		if (sent == VB_DATAGRAM_SENT && sender->stuck_qpn == qpn)
			sender->stuck_qpn = 0;
		return sent;
	}
	if (sender->stuck_qpn != qpn) {
		sender->stuck_qpn = qpn;
		sender->stuck_since = vb_now();
	}
	return vb_now() - sender->stuck_since > PATIENCE ? VB_DATAGRAM_SENT : VB_DATAGRAM_LATER;
}

static enum vb_datagram_result send_to_members(struct sender *sender, struct vb_datagram *datagram)
{
	const struct vb_host *host = sender->device->nic.host;
	uint32_t used = vb_load_acquire(&host->attachments_used);

	for (; sender->next_member < used; sender->next_member++) {
		const struct vb_attachment *member = &host->attachments[sender->next_member];
		uint32_t qpn = vb_load_acquire(&member->qpn);
		enum vb_datagram_result sent;

		if (!qpn || !vb_addr_equal(&member->group, &datagram->wqe->datagram.path.dest))
			continue;
		sent = send_locally(sender, datagram, qpn);
		if (sent != VB_DATAGRAM_SENT)
			return sent;
	}
	return VB_DATAGRAM_SENT;
}

static enum vb_datagram_result send_one(struct sender *sender, struct vb_datagram *datagram)
{
	struct vb_device *device = sender->device;
	const struct vb_datagram_dest *dest = &datagram->wqe->datagram;
	bool roce = device->nic.hca.kind == VB_KIND_ROCE;
	bool group = dest->path.global && vb_addr_is_multicast(&dest->path.dest);
	bool wired = roce && device->nic.config->wire;
	bool by_wire =
		wired || (roce && !dest->path.local && (!group || device->nic.config->netdev[0]));
	enum vb_datagram_result sent = VB_DATAGRAM_SENT;

	if (by_wire && !datagram->locked)
		return VB_DATAGRAM_NEEDS_LOCK;
	if (!wired && group && dest->qpn == VB_MULTICAST_QPN)
		sent = send_to_members(sender, datagram);
	else if (!wired && dest->path.local &&
		 vb_path_reaches_slot(device, &dest->path, vb_qpn_slot(dest->qpn)))
		sent = send_locally(sender, datagram, dest->qpn);
	if (by_wire && sent == VB_DATAGRAM_SENT) {
		sent = send_by(device, VB_TRANSPORT_ROCE, datagram);
		sender->used_wire = true;
	}
	/* While the link has no room, the members here must not get the datagram again. */
	if (sent == VB_DATAGRAM_SENT)
		sender->next_member = 0;
	return sent;
}

static bool send_request(struct vb_qp *qp, const struct vb_wqe *wqe, const struct vb_spans *data,
			 void *locked)
{
	struct sender *sender = qp->transport_data;
	struct vb_spans copy;
	struct vb_datagram datagram = { .qp = qp,
					.wqe = wqe,
					.data = data ? data : &copy,
					.route = &sender->route,
					.locked = *(bool *)locked };

	if (!data)
		datagram.status = vb_wqe_locate(qp, wqe, 0, wqe->request.length, &copy);
	if (datagram.status == IBV_WC_SUCCESS && send_one(sender, &datagram) != VB_DATAGRAM_SENT)
		return false;
	if (datagram.status == IBV_WC_SUCCESS)
		vb_sq_complete(qp);
	else
		vb_sq_fail(qp, datagram.status);
	return true;
}

static bool send_all(struct vb_qp *qp, bool locked)
{
	return vb_sq_run(qp, locked, send_request, &locked);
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
		vb_timer_set(&device->nic.loop->timers, &sender->timer, vb_now() + RETRY_INTERVAL);
	if (sender->used_wire)
		vb_transports_flush(device);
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

	vb_timer_cancel(&sender->device->nic.loop->timers, &sender->timer);
	vb_peer_route_clear(&sender->route);
	free(sender);
}

static const struct vb_qp_ops qp_ops = {
	.try_send = try_send,
	.send = send_requests,
	.changed = changed,
	.detach = detach,
};

/* Whether packets may come: from other hosts, or from a process here that has --wire. */
static bool expects_packets(const struct vb_device *device)
{
	for (uint32_t slot = 0; slot < VB_SLOTS; slot++) {
		if (vb_device_is_wired(device, slot))
			return true;
	}
	return device->nic.hca.kind == VB_KIND_ROCE && device->nic.config->netdev[0];
}

static int join_group(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group)
{
	struct vb_transport *packets = device->transports[VB_TRANSPORT_ROCE];

	return packets->ops->join(packets, qp, group);
}

static int listen_for_packets(struct vb_device *device)
{
	const struct vb_host *host = device->nic.host;
	int err = vb_transport_open(device, VB_TRANSPORT_ROCE);
	struct vb_transport *packets = device->transports[VB_TRANSPORT_ROCE];

	if (!err)
		err = packets->ops->listen(packets);
	for (uint32_t i = 0; !err && i < vb_load_acquire(&host->attachments_used); i++) {
		const struct vb_attachment *member = &host->attachments[i];
		struct vb_qp *qp = vb_hca_find_qp(&device->nic.hca, vb_load_acquire(&member->qpn));

		if (qp)
			err = join_group(device, qp, &member->group);
	}
	device->takes_datagram_packets = !err;
	return err;
}

/* A socket costs every poll of a CQ a system call, so there is none until packets may come. */
static int listen_if_need_be(struct vb_device *device)
{
	atomic_bool *ignoring = &device->nic.hca.mem_ref.queue_mem->ignores_packets;
	int err;

	if (device->takes_datagram_packets || device->nic.hca.kind != VB_KIND_ROCE)
		return 0;
	/* A full fence: we see a process that has --wire, or it sees this. */
	atomic_store(ignoring, true);
	if (!expects_packets(device))
		return 0;
	err = listen_for_packets(device);
	vb_store_release(ignoring, false);
	return err;
}

void vb_datagram_process_events(struct vb_device *device)
{
	if (vb_load(&device->nic.hca.mem_ref.queue_mem->ignores_packets))
		listen_if_need_be(device);
}

/* Before a process with --wire sends: those that began earlier open their sockets. */
static void alert_receivers(struct vb_device *device)
{
	vb_time deadline = vb_now() + PATIENCE;

	for (uint32_t slot = 0; slot < VB_SLOTS; slot++) {
		struct vb_peer *peer = vb_peer_get(device->nic.ipc, slot);
		atomic_bool *ignoring = peer ? &peer->mem_ref.queue_mem->ignores_packets : NULL;
		uint32_t rounds = 0;

		if (peer && atomic_load(ignoring))
			peer->mem_ref.ops->wake_owner(&peer->mem_ref);
		while (peer && atomic_load(ignoring) && vb_peer_alive(peer) && vb_now() < deadline)
			vb_backoff(&rounds);
		vb_peer_put(peer);
	}
}

int vb_datagram_connect(struct vb_device *device, struct vb_qp *qp)
{
	int err = listen_if_need_be(device);
	struct sender *sender = err ? NULL : malloc(sizeof(*sender));

	if (!sender)
		return err ? err : -ENOMEM;
	if (device->nic.config->wire)
		alert_receivers(device);
	*sender = (struct sender){ .device = device, .qp = qp, .timer.fire = retry };
	qp->ops = &qp_ops;
	qp->transport_data = sender;
	return 0;
}

int vb_datagram_attach(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group)
{
	int err;

	if (qp->type != IBV_QPT_UD || !vb_addr_is_multicast(group))
		return vb_refuse(EINVAL,
				 "only a UD QP can be attached, and only to a multicast GID");
	err = listen_if_need_be(device);
	if (!err)
		err = vb_hub_client_attach(device->nic.client, qp->qpn, group);
	if (err < 0 || !device->takes_datagram_packets)
		return VB_MIN(err, 0);
	err = join_group(device, qp, group);
	if (err)
		vb_hub_client_detach(device->nic.client, qp->qpn, group);
	return err;
}

int vb_datagram_detach(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group)
{
	struct vb_transport *packets = device->transports[VB_TRANSPORT_ROCE];
	int err = vb_hub_client_detach(device->nic.client, qp->qpn, group);

	if (err < 0 && !vb_load(&device->dead))
		return err;
	if (packets)
		packets->ops->leave(packets, qp, group);
	return 0;
}

bool vb_datagram_group_of(const struct vb_device *device, uint32_t qpn, struct vb_addr *group)
{
	const struct vb_host *host = device->nic.host;

	for (uint32_t i = 0; i < vb_load_acquire(&host->attachments_used); i++) {
		if (vb_load_acquire(&host->attachments[i].qpn) == qpn) {
			*group = host->attachments[i].group;
			return true;
		}
	}
	return false;
}
