/* Moves bytes between one socket and its connection. */
#include "transport/iwarp/tcp.h"

#include "util/log.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* How many batches one connection sends before the others have their turn. */
#define BATCHES_PER_TURN 8

/* How long a Terminate waits for a peer that has stopped reading. */
#define TERMINATE_PATIENCE VB_SECOND

#define BUSY_RETRY VB_MS

#define BULK_BYTES 8192

/* See vb_iwarp_nudge. Each waits four times as long as the one before. */
#define FIRST_NUDGE (50 * VB_MS)
#define LAST_NUDGE (4 * VB_SECOND)

static int call_hub(struct vb_device *device, uint32_t type, uint64_t serial,
		    struct vb_iwarp_exchange *exchange)
{
	struct vb_call call = {
		.type = type,
		.request = &serial,
		.request_size = sizeof(serial),
		.reply = exchange,
		.reply_size = exchange ? sizeof(*exchange) : 0,
	};

	return vb_link_call(device->link, &call);
}

void vb_stream_return(struct vb_device *device, uint64_t serial)
{
	call_hub(device, VB_IWARP_FINISHED, serial, NULL);
}

static void set_timer(struct vb_stream_link *link, vb_time deadline)
{
	vb_timer_set(&link->stream->device->loop.timers, &link->timer, deadline);
}

static void explain_ending(const struct vb_stream_link *link)
{
	const struct vb_iwarp *conn = &link->conn;

	if (conn->ending != VB_IWARP_QUIET)
		vb_warn("QP %#x %s %s port %u: %s (Terminate code %#06x)", conn->qp->qpn,
			conn->ending == VB_IWARP_WE_TERMINATED ? "ended its connection with"
							       : "was disconnected by",
			vb_addr_format(&conn->qp->path.dest).text, link->remote_port,
			vb_terminate_text(conn->terminate_code), conn->terminate_code);
}

static void give_back(struct vb_stream_link *link)
{
	struct vb_stream *stream = link->stream;

	if (link->fd < 0)
		return;
	explain_ending(link);
	epoll_ctl(stream->sockets.fd, EPOLL_CTL_DEL, link->fd, NULL);
	/* The hub does this too, but it may have died. */
	if (link->started)
		shutdown(link->fd, SHUT_WR);
	close(link->fd);
	link->fd = -1;
	if (stream->latest == link)
		stream->latest = NULL;
	set_timer(link, VB_NEVER);
	vb_stream_recording_close(link);
	vb_stream_return(stream->device, link->serial);
}

/* The stream has ended, by `err` or, if that is 0, by the peer's FIN. */
static void lose(struct vb_stream_link *link, int err)
{
	struct vb_qp *qp = link->conn.qp;
	bool orderly = err == 0 || err == ECONNRESET || err == EPIPE;

	if (!orderly && link->conn.state == VB_IWARP_OPEN)
		vb_log_failure(err, "QP %#x lost its connection with %s port %u", qp->qpn,
			       vb_addr_format(&qp->path.dest).text, link->remote_port);
	vb_iwarp_end(&link->conn, orderly ? VB_NO_EVENT : IBV_EVENT_QP_FATAL);
	give_back(link);
}

static int watch_socket(struct vb_stream_link *link, int operation)
{
	struct epoll_event event = {
		.events = EPOLLIN | (link->wants_room ? EPOLLOUT : 0),
		.data.ptr = link,
	};

	return epoll_ctl(link->stream->sockets.fd, operation, link->fd, &event);
}

static void want_room(struct vb_stream_link *link, bool wanted)
{
	if (link->wants_room == wanted)
		return;
	link->wants_room = wanted;
	watch_socket(link, EPOLL_CTL_MOD);
}

static ssize_t send_batch(int fd, struct vb_batch *batch)
{
	int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (batch->more ? MSG_MORE : 0);
	struct msghdr message = { .msg_iov = batch->pieces, .msg_iovlen = batch->piece_count };

	if (batch->piece_count == 1)
		return send(fd, batch->pieces[0].iov_base, batch->length, flags);
	return sendmsg(fd, &message, flags);
}

static ssize_t read_once(struct vb_stream_link *link)
{
	uint8_t *input = link->stream->input;
	ssize_t count = recv(link->fd, input, VB_STREAM_READ_BYTES, MSG_DONTWAIT);

	if (count < 0)
		return -errno;
	vb_iwarp_receive(&link->conn, input, count);
	return count;
}

/* Returns 0 when nothing is left, -EAGAIN when something is, or the socket's error. */
static int send_turn(struct vb_stream_link *link)
{
	struct vb_batch *batch = &link->stream->batch;

	for (int i = 0; i < BATCHES_PER_TURN; i++) {
		ssize_t taken;

		vb_iwarp_gather(&link->conn, batch);
		if (batch->length == 0)
			return 0;
		taken = send_batch(link->fd, batch);
		if (taken < 0 && errno != EAGAIN && errno != EINTR)
			return -errno;
		vb_iwarp_sent(&link->conn, batch, VB_MAX(taken, 0));
		if (taken < (ssize_t)batch->length)
			break;
	}
	return -EAGAIN;
}

void vb_stream_link_transmit(struct vb_stream_link *link)
{
	const struct vb_iwarp *conn = &link->conn;
	int err;

	if (link->fd < 0 || !link->stream->device->port.up)
		return;
	err = send_turn(link);
	if (err && err != -EAGAIN) {
		/* What the peer sent before it went still counts, its Terminate above all. */
		while (conn->state == VB_IWARP_OPEN && read_once(link) > 0)
			;
		lose(link, -err);
	} else if (conn->state == VB_IWARP_OPEN) {
		want_room(link, err == -EAGAIN);
		if (conn->out.busy)
			set_timer(link, vb_now() + BUSY_RETRY);
	} else if (err == 0 || conn->ending != VB_IWARP_WE_TERMINATED) {
		give_back(link);
	} else if (!link->closing) {
		link->closing = true;
		want_room(link, true);
		set_timer(link, vb_now() + TERMINATE_PATIENCE);
	}
}

bool vb_stream_link_receive(struct vb_stream_link *link)
{
	struct vb_stream *stream = link->stream;
	ssize_t count = read_once(link);

	if (count == -EAGAIN || count == -EINTR)
		return false;
	if (count <= 0) {
		lose(link, (int)-count);
		return true;
	}
	/* Reading an empty socket takes its lock, which bulk data on their way in need more. */
	stream->streak = stream->latest == link && count < BULK_BYTES ? stream->streak + 1 : 1;
	stream->latest = link;
	if (!link->wants_room || link->conn.state != VB_IWARP_OPEN)
		vb_stream_link_transmit(link);
	return true;
}

void vb_stream_link_end(struct vb_stream_link *link)
{
	vb_iwarp_end(&link->conn, VB_NO_EVENT);
	if (!link->closing)
		give_back(link);
}

static void nudge(struct vb_stream_link *link, vb_time now)
{
	if (link->nudge_delay == 0 || !vb_iwarp_nudge(&link->conn))
		return;
	link->nudge_delay = 4 * link->nudge_delay <= LAST_NUDGE ? 4 * link->nudge_delay : 0;
	if (link->nudge_delay)
		set_timer(link, now + link->nudge_delay);
}

static void timer_fired(struct vb_timer *timer, vb_time now)
{
	struct vb_stream_link *link = vb_container_of(timer, struct vb_stream_link, timer);
	struct vb_qp *qp = link->conn.qp;

	vb_spin_lock(&qp->lock);
	if (link->closing) {
		give_back(link);
	} else {
		nudge(link, now);
		vb_stream_link_transmit(link);
	}
	vb_spin_unlock(&qp->lock);
}

static void note_ends(struct vb_stream_link *link)
{
	struct vb_qp *qp = link->conn.qp;
	struct sockaddr_storage name = { 0 };
	socklen_t size = sizeof(name);

	if (getsockname(link->fd, (struct sockaddr *)&name, &size) == 0)
		vb_addr_from_socket(&qp->path.source, &link->local_port, (struct sockaddr *)&name);
	size = sizeof(name);
	if (getpeername(link->fd, (struct sockaddr *)&name, &size) == 0)
		vb_addr_from_socket(&qp->path.dest, &link->remote_port, (struct sockaddr *)&name);
}

int vb_stream_link_open(struct vb_stream *stream, struct vb_qp *qp,
			const struct vb_iwarp_loan *loan, int fd)
{
	struct vb_stream_link *link = calloc(1, sizeof(*link));

	if (!link)
		return -ENOMEM;
	link->stream = stream;
	link->serial = loan->serial;
	link->fd = fd;
	link->timer.fire = timer_fired;
	if (watch_socket(link, EPOLL_CTL_ADD) < 0) {
		int err = vb_fail(errno, "cannot watch the socket of QP %#x", qp->qpn);

		free(link);
		return err;
	}
	vb_iwarp_init(&link->conn, qp, &loan->terms);
	note_ends(link);
	vb_list_append(&stream->links, &link->node);
	qp->transport_data = link;
	return 0;
}

int vb_stream_link_start(struct vb_stream_link *link)
{
	struct vb_iwarp_exchange exchange;
	int err;

	vb_stream_recording_open(link);
	err = call_hub(link->stream->device, VB_IWARP_STARTED, link->serial, &exchange);
	if (err < 0)
		return err;
	link->started = true;
	if (link->conn.terms.initiator) {
		link->nudge_delay = FIRST_NUDGE;
		set_timer(link, vb_now() + FIRST_NUDGE);
	}
	vb_stream_record_exchange(link, &exchange);
	return 0;
}

void vb_stream_link_free(struct vb_stream_link *link)
{
	give_back(link);
	link->conn.qp->transport_data = NULL;
	vb_list_remove(&link->node);
	vb_iwarp_fini(&link->conn);
	free(link);
}
