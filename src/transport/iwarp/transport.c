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
	struct vb_stream_link *link = qp->transport_data;

	if (link && !link->wants_room)
		vb_stream_link_transmit(link);
}

/* iWARP has no pause: SQD is its "closing" state. */
static void qp_changed(struct vb_qp *qp, enum ibv_qp_state from VB_UNUSED)
{
	enum ibv_qp_state state = vb_qp_state(qp);

	if (qp->transport_data && state != IBV_QPS_RTS)
		vb_stream_link_end(qp->transport_data);
	else if (state == IBV_QPS_SQD)
		vb_qp_break(qp, VB_NO_EVENT);
}

static void qp_detach(struct vb_qp *qp)
{
	if (qp->transport_data)
		vb_stream_link_free(qp->transport_data);
}

static const struct vb_transport transport = {
	.send = qp_send,
	.changed = qp_changed,
	.detach = qp_detach,
};

static bool serve_link(struct vb_stream_link *link, uint32_t events)
{
	struct vb_qp *qp = link->conn.qp;
	bool worked = events & EPOLLOUT;

	vb_spin_lock(&qp->lock);
	if (events & ~EPOLLOUT)
		worked |= vb_stream_link_receive(link);
	if (events & EPOLLOUT)
		vb_stream_link_transmit(link);
	vb_spin_unlock(&qp->lock);
	return worked;
}

static bool sweep(struct vb_stream *stream)
{
	struct epoll_event events[VB_LOOP_BATCH];
	int count = epoll_wait(stream->sockets.fd, events, VB_LOOP_BATCH, 0);

	for (int i = 0; i < count; i++)
		serve_link(events[i].data.ptr, events[i].events);
	return count > 0;
}

static bool poll_links(struct vb_poller *poller, vb_time now)
{
	struct vb_stream *stream = vb_container_of(poller, struct vb_stream, poller);
	struct vb_stream_link *latest = stream->latest;

	if (!stream->device->port.up)
		return false;
	if (latest && stream->streak >= FAVOURITE_STREAK && !latest->wants_room &&
	    !stream->asleep && now < stream->swept_at + SWEEP_INTERVAL)
		return serve_link(latest, EPOLLIN);
	stream->swept_at = now;
	return sweep(stream);
}

/* While the port is down, bytes wait in their sockets as they would behind a pulled cable. */
static void update_watch(struct vb_stream *stream)
{
	bool wanted = stream->asleep && stream->device->port.up;

	if (wanted && !stream->watched)
		vb_loop_watch(&stream->device->loop, &stream->sockets, EPOLLIN);
	else if (!wanted && stream->watched)
		vb_loop_unwatch(&stream->device->loop, &stream->sockets);
	stream->watched = wanted;
}

static void set_asleep(struct vb_poller *poller, bool asleep)
{
	struct vb_stream *stream = vb_container_of(poller, struct vb_stream, poller);

	stream->asleep = asleep;
	update_watch(stream);
}

/* The loop's thread polls next, and so notices that there is work. */
static void sockets_ready(struct vb_watch *watch VB_UNUSED, uint32_t events VB_UNUSED)
{
}

static int open_stream(struct vb_device *device)
{
	int fd = epoll_create1(EPOLL_CLOEXEC);
	struct vb_stream *stream;

	if (fd < 0)
		return vb_fail(errno, "cannot create an epoll set for iWARP");
	stream = aligned_alloc(alignof(struct vb_stream), sizeof(*stream));
	if (!stream) {
		close(fd);
		return -ENOMEM;
	}
	memset(stream, 0, offsetof(struct vb_stream, batch));
	stream->device = device;
	stream->sockets = (struct vb_watch){ fd, sockets_ready };
	stream->poller = (struct vb_poller){ .poll = poll_links, .set_asleep = set_asleep };
	stream->port_was_up = device->port.up;
	vb_list_init(&stream->links);
	vb_loop_add_poller(&device->loop, &stream->poller);
	device->stream = stream;
	return 0;
}

int vb_stream_connect(struct vb_device *device, struct vb_qp *qp)
{
	int err = device->stream ? 0 : open_stream(device);

	if (!err)
		qp->transport = &transport;
	return err;
}

void vb_stream_attend(struct vb_device *device)
{
	struct vb_stream *stream = device->stream;

	if (stream->port_was_up == device->port.up)
		return;
	stream->port_was_up = device->port.up;
	update_watch(stream);
	vb_list_for_each(node, &stream->links)
		serve_link(vb_container_of(node, struct vb_stream_link, node), EPOLLOUT);
}

void vb_stream_close(struct vb_device *device)
{
	struct vb_stream *stream = device->stream;

	vb_list_for_each_safe(node, &stream->links) {
		struct vb_stream_link *link = vb_container_of(node, struct vb_stream_link, node);

		if (!device->inherited) {
			vb_stream_link_free(link);
		} else if (link->fd >= 0) {
			close(link->fd);
			vb_stream_recording_close(link);
		}
	}
	device->stream = NULL;
	if (device->inherited) {
		close(stream->sockets.fd);
		return;
	}
	set_asleep(&stream->poller, false);
	vb_loop_remove_poller(&device->loop, &stream->poller);
	close(stream->sockets.fd);
	free(stream);
}

struct take_over {
	struct vb_iwarp_loan loan;
	int fd; /* until a link has it */
};

static int give_socket(struct vb_device *device, struct vb_qp *qp, struct take_over *offer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.max_rd_atomic = offer->loan.terms.ord,
		.max_dest_rd_atomic = offer->loan.terms.ird,
	};
	int err;

	if (vb_qp_state(qp) > IBV_QPS_RTR || qp->transport_data)
		return vb_fail(EINVAL, "QP %#x has been connected before: reset it first", qp->qpn);
	err = vb_qp_modify(qp, &attr,
			   IBV_QP_STATE | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC);
	return err ? err : vb_stream_link_open(device->stream, qp, &offer->loan, offer->fd);
}

static int take_over(struct vb_device *device, struct vb_qp *qp, void *argument)
{
	struct take_over *offer = argument;
	int err = give_socket(device, qp, offer);

	if (err) {
		vb_stream_return(device, offer->loan.serial);
		return err;
	}
	offer->fd = -1;
	err = vb_qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE);
	if (!err)
		err = vb_stream_link_start(qp->transport_data);
	vb_spin_lock(&qp->lock);
	if (err)
		vb_stream_link_end(qp->transport_data);
	else
		vb_stream_link_transmit(qp->transport_data);
	vb_spin_unlock(&qp->lock);
	return err;
}

int vb_stream_take_over(const struct vb_handover *handover, int fd)
{
	struct take_over offer = { .fd = fd };
	int err;

	memcpy(&offer.loan, handover->data, sizeof(offer.loan));
	err = vb_device_with_qp(handover->qpn, take_over, &offer);
	if (offer.fd >= 0)
		close(fd);
	if (err == -ENOENT)
		return vb_fail(EINVAL, "an iWARP connection needs its QP, and there is no QP %#x",
			       handover->qpn);
	return err;
}
