/* The iWARP transport: gives QPs their sockets, and finds those that are ready. */
#include "transport/iwarp/tcp.h"

#include "util/log.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/*
 * A socket that has had all input for this many reads is read without asking epoll first, which
 * saves a system call. The others are then looked at only every so often.
 */
#define FAVOURITE_STREAK 8
#define SWEEP_INTERVAL (10 * VB_US)

static void qp_send(struct vb_qp *qp)
{
	struct vb_iwarp_tcp *tcp = qp->transport_data;

	if (tcp && !tcp->wants_room)
		vb_iwarp_tcp_transmit(tcp);
}

/* iWARP has no pause: SQD is its "closing" state. */
static void qp_changed(struct vb_qp *qp, enum ibv_qp_state from VB_UNUSED)
{
	enum ibv_qp_state state = vb_qp_state(qp);

	if (qp->transport_data && state != IBV_QPS_RTS)
		vb_iwarp_tcp_end(qp->transport_data);
	else if (state == IBV_QPS_SQD)
		vb_qp_break(qp, VB_NO_EVENT);
}

static void qp_detach(struct vb_qp *qp)
{
	if (qp->transport_data)
		vb_iwarp_tcp_free(qp->transport_data);
}

static const struct vb_qp_ops qp_ops = {
	.send = qp_send,
	.changed = qp_changed,
	.detach = qp_detach,
};

static bool serve_connection(struct vb_iwarp_tcp *tcp, uint32_t events)
{
	struct vb_qp *qp = tcp->conn.qp;
	bool worked = events & EPOLLOUT;

	vb_spin_lock(&qp->lock);
	if (events & ~EPOLLOUT)
		worked |= vb_iwarp_tcp_receive(tcp);
	if (events & EPOLLOUT)
		vb_iwarp_tcp_transmit(tcp);
	vb_spin_unlock(&qp->lock);
	return worked;
}

static bool sweep(struct vb_iwarp_transport *transport)
{
	struct epoll_event events[VB_LOOP_BATCH];
	int count = epoll_wait(transport->sockets.fd, events, VB_LOOP_BATCH, 0);

	for (int i = 0; i < count; i++)
		serve_connection(events[i].data.ptr, events[i].events);
	return count > 0;
}

static bool poll_connections(struct vb_poller *poller, vb_time now)
{
	struct vb_iwarp_transport *transport =
		vb_container_of(poller, struct vb_iwarp_transport, poller);
	struct vb_iwarp_tcp *latest = transport->latest;

	if (!transport->base.nic->port.up)
		return false;
	if (latest && transport->streak >= FAVOURITE_STREAK && !latest->wants_room &&
	    !transport->asleep && now < transport->swept_at + SWEEP_INTERVAL)
		return serve_connection(latest, EPOLLIN);
	transport->swept_at = now;
	return sweep(transport);
}

/* While the port is down, bytes wait in their sockets as they would behind a pulled cable. */
static void update_watch(struct vb_iwarp_transport *transport)
{
	bool wanted = transport->asleep && transport->base.nic->port.up;

	if (wanted && !transport->watched)
		vb_loop_watch(transport->base.nic->loop, &transport->sockets, EPOLLIN);
	else if (!wanted && transport->watched)
		vb_loop_unwatch(transport->base.nic->loop, &transport->sockets);
	transport->watched = wanted;
}

static void set_asleep(struct vb_poller *poller, bool asleep)
{
	struct vb_iwarp_transport *transport =
		vb_container_of(poller, struct vb_iwarp_transport, poller);

	transport->asleep = asleep;
	update_watch(transport);
}

/* The loop's thread polls next, and so notices that there is work. */
static void sockets_ready(struct vb_watch *watch VB_UNUSED, uint32_t events VB_UNUSED)
{
}

static int open_transport(struct vb_nic *nic, struct vb_transport **base)
{
	int fd = epoll_create1(EPOLL_CLOEXEC);
	struct vb_iwarp_transport *transport;

	if (fd < 0)
		return vb_fail(errno, "cannot create an epoll set for iWARP");
	transport = aligned_alloc(alignof(struct vb_iwarp_transport), sizeof(*transport));
	if (!transport) {
		close(fd);
		return -ENOMEM;
	}
	memset(transport, 0, offsetof(struct vb_iwarp_transport, batch));
	transport->sockets = (struct vb_watch){ fd, sockets_ready };
	transport->poller =
		(struct vb_poller){ .poll = poll_connections, .set_asleep = set_asleep };
	transport->port_was_up = nic->port.up;
	vb_list_init(&transport->connections);
	vb_loop_add_poller(nic->loop, &transport->poller);
	*base = &transport->base;
	return 0;
}

static struct vb_iwarp_transport *transport_of(struct vb_transport *base)
{
	return vb_container_of(base, struct vb_iwarp_transport, base);
}

/* The socket comes later: see take_over. */
static int connect_qp(struct vb_transport *base VB_UNUSED, struct vb_qp *qp)
{
	qp->ops = &qp_ops;
	return 0;
}

static void process_events(struct vb_transport *base, bool peers_exited VB_UNUSED)
{
	struct vb_iwarp_transport *transport = transport_of(base);
	const struct vb_nic *nic = base->nic;

	if (transport->port_was_up == nic->port.up)
		return;
	transport->port_was_up = nic->port.up;
	update_watch(transport);
	vb_list_for_each(node, &transport->connections)
		serve_connection(vb_container_of(node, struct vb_iwarp_tcp, node), EPOLLOUT);
}

static void close_transport(struct vb_transport *base)
{
	struct vb_iwarp_transport *transport = transport_of(base);
	struct vb_nic *nic = base->nic;

	vb_list_for_each_safe(node, &transport->connections) {
		struct vb_iwarp_tcp *tcp = vb_container_of(node, struct vb_iwarp_tcp, node);

		if (!nic->inherited) {
			vb_iwarp_tcp_free(tcp);
		} else if (tcp->fd >= 0) {
			close(tcp->fd);
			vb_iwarp_capture_close(tcp);
		}
	}
	if (nic->inherited) {
		close(transport->sockets.fd);
		return;
	}
	set_asleep(&transport->poller, false);
	vb_loop_remove_poller(nic->loop, &transport->poller);
	close(transport->sockets.fd);
	free(transport);
}

static int give_socket(struct vb_transport *base, struct vb_qp *qp,
		       const struct vb_iwarp_loan *loan, int fd)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.max_rd_atomic = loan->terms.ord,
		.max_dest_rd_atomic = loan->terms.ird,
	};
	int err;

	if (vb_qp_state(qp) > IBV_QPS_RTR || qp->transport_data)
		return vb_fail(EINVAL, "QP %#x has been connected before: reset it first", qp->qpn);
	err = vb_qp_modify(qp, &attr,
			   IBV_QP_STATE | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC);
	return err ? err : vb_iwarp_tcp_open(transport_of(base), qp, loan, fd);
}

static int take_over(struct vb_transport *base, struct vb_qp *qp,
		     const struct vb_handover *handover, int fd)
{
	struct vb_iwarp_loan loan;
	int err;

	memcpy(&loan, handover->data, sizeof(loan));
	err = give_socket(base, qp, &loan, fd);
	if (err) {
		vb_iwarp_return_socket(base->nic, loan.serial);
		close(fd);
		return err;
	}
	err = vb_qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE);
	if (!err)
		err = vb_iwarp_tcp_start(qp->transport_data);

	vb_spin_lock(&qp->lock);
	if (err)
		vb_iwarp_tcp_end(qp->transport_data);
	else
		vb_iwarp_tcp_transmit(qp->transport_data);
	vb_spin_unlock(&qp->lock);
	return err;
}

const struct vb_transport_ops vb_iwarp_ops = {
	.open = open_transport,
	.close = close_transport,
	.process_events = process_events,
	.connect = connect_qp,
	.take_over = take_over,
};
