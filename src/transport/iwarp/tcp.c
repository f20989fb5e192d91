/* Moves bytes between one socket and its connection. */
#include "transport/iwarp/tcp.h"

#include "util/log.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

/* How many batches one connection sends before the others have their turn. */
#define BATCHES_PER_TURN 16

/* How long a Terminate waits for a peer that has stopped reading. */
#define TERMINATE_PATIENCE VB_SECOND

#define BUSY_RETRY VB_MS

#define BULK_BYTES 8192

/* The segment size changes with the path, and grows with the peer's window. */
#define BYTES_PER_EMSS_LOOK (1 << 20)

/* See vb_iwarp_nudge. Each waits four times as long as the one before. */
#define FIRST_NUDGE (50 * VB_MS)
#define LAST_NUDGE (4 * VB_SECOND)

static int call_hub(struct vb_nic *nic, uint32_t type, uint64_t serial,
		    struct vb_iwarp_exchange *exchange)
{
	struct vb_call call = {
		.type = type,
		.request = &serial,
		.request_size = sizeof(serial),
		.reply = exchange,
		.reply_size = exchange ? sizeof(*exchange) : 0,
	};

	return vb_hub_client_call(nic->client, &call);
}

void vb_iwarp_return_socket(struct vb_nic *nic, uint64_t serial)
{
	call_hub(nic, VB_IWARP_FINISHED, serial, NULL);
}

static void set_timer(struct vb_iwarp_tcp *tcp, vb_time deadline)
{
	vb_timer_set(&tcp->transport->base.nic->loop->timers, &tcp->timer, deadline);
}

static void explain_ending(const struct vb_iwarp_tcp *tcp)
{
	const struct vb_iwarp *conn = &tcp->conn;

	if (conn->ending != VB_IWARP_QUIET)
		vb_warn("QP %#x %s %s port %u: %s (Terminate code %#06x)", conn->qp->qpn,
			conn->ending == VB_IWARP_WE_TERMINATED ? "ended its connection with"
							       : "was disconnected by",
			vb_addr_format(&conn->qp->path.dest).text, tcp->remote_port,
			vb_terminate_text(conn->terminate_code), conn->terminate_code);
}

static void give_back(struct vb_iwarp_tcp *tcp)
{
	struct vb_iwarp_transport *transport = tcp->transport;

	if (tcp->fd < 0)
		return;
	explain_ending(tcp);
	epoll_ctl(transport->sockets.fd, EPOLL_CTL_DEL, tcp->fd, NULL);
	/* The hub does this too, but it may have died. */
	if (tcp->started)
		shutdown(tcp->fd, SHUT_WR);
	close(tcp->fd);
	tcp->fd = -1;
	if (transport->latest == tcp)
		transport->latest = NULL;
	set_timer(tcp, VB_NEVER);
	vb_iwarp_capture_close(tcp);
	vb_iwarp_return_socket(transport->base.nic, tcp->serial);
}

/* The stream has ended, by `err` or, if that is 0, by the peer's FIN. */
static void lose(struct vb_iwarp_tcp *tcp, int err)
{
	struct vb_qp *qp = tcp->conn.qp;
	bool orderly = err == 0 || err == ECONNRESET || err == EPIPE;

	if (!orderly && tcp->conn.state == VB_IWARP_OPEN)
		vb_log_failure(err, "QP %#x lost its connection with %s port %u", qp->qpn,
			       vb_addr_format(&qp->path.dest).text, tcp->remote_port);
	vb_iwarp_end(&tcp->conn, orderly ? VB_NO_EVENT : IBV_EVENT_QP_FATAL);
	give_back(tcp);
}

static int watch_socket(struct vb_iwarp_tcp *tcp, int operation)
{
	struct epoll_event event = {
		.events = EPOLLIN | (tcp->wants_room ? EPOLLOUT : 0),
		.data.ptr = tcp,
	};

	return epoll_ctl(tcp->transport->sockets.fd, operation, tcp->fd, &event);
}

static void want_room(struct vb_iwarp_tcp *tcp, bool wanted)
{
	if (tcp->wants_room == wanted)
		return;
	tcp->wants_room = wanted;
	watch_socket(tcp, EPOLL_CTL_MOD);
}

static ssize_t send_batch(int fd, struct vb_fpdu_batch *batch)
{
	int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (batch->more ? MSG_MORE : 0);
	struct msghdr message = { .msg_iov = batch->pieces, .msg_iovlen = batch->piece_count };

	if (batch->piece_count == 1)
		return send(fd, batch->pieces[0].iov_base, batch->length, flags);
	return sendmsg(fd, &message, flags);
}

static ssize_t read_once(struct vb_iwarp_tcp *tcp)
{
	uint8_t *input = tcp->transport->input;
	ssize_t count = recv(tcp->fd, input, VB_IWARP_READ_BYTES, MSG_DONTWAIT);

	if (count < 0)
		return -errno;
	vb_iwarp_receive(&tcp->conn, input, count);
	return count;
}

static void follow_emss(struct vb_iwarp_tcp *tcp)
{
	socklen_t size = sizeof(int);
	int emss;

	tcp->sent_since_look = 0;
	if (getsockopt(tcp->fd, IPPROTO_TCP, TCP_MAXSEG, &emss, &size) == 0)
		vb_iwarp_set_emss(&tcp->conn, emss);
}

/* Returns 0 when nothing is left, -EAGAIN when something is, or the socket's error. */
static int send_turn(struct vb_iwarp_tcp *tcp)
{
	struct vb_fpdu_batch *batch = &tcp->transport->batch;

	for (int i = 0; i < BATCHES_PER_TURN; i++) {
		ssize_t taken;

		if (tcp->sent_since_look >= BYTES_PER_EMSS_LOOK)
			follow_emss(tcp);
		vb_iwarp_gather(&tcp->conn, batch);
		if (batch->length == 0)
			return 0;
		taken = send_batch(tcp->fd, batch);
		if (taken < 0 && errno != EAGAIN && errno != EINTR)
			return -errno;
		vb_iwarp_sent(&tcp->conn, batch, VB_MAX(taken, 0));
		tcp->sent_since_look += VB_MAX(taken, 0);
		if (taken < (ssize_t)batch->length)
			break;
	}
	return -EAGAIN;
}

void vb_iwarp_tcp_transmit(struct vb_iwarp_tcp *tcp)
{
	const struct vb_iwarp *conn = &tcp->conn;
	int err;

	if (tcp->fd < 0 || !tcp->transport->base.nic->port.up)
		return;
	err = send_turn(tcp);
	if (err && err != -EAGAIN) {
		/* What the peer sent before it went still counts, its Terminate above all. */
		while (conn->state == VB_IWARP_OPEN && read_once(tcp) > 0)
			;
		lose(tcp, -err);
	} else if (conn->state == VB_IWARP_OPEN) {
		want_room(tcp, err == -EAGAIN);
		if (conn->out.busy)
			set_timer(tcp, vb_now() + BUSY_RETRY);
	} else if (err == 0 || conn->ending != VB_IWARP_WE_TERMINATED) {
		give_back(tcp);
	} else if (!tcp->closing) {
		tcp->closing = true;
		want_room(tcp, true);
		set_timer(tcp, vb_now() + TERMINATE_PATIENCE);
	}
}

bool vb_iwarp_tcp_receive(struct vb_iwarp_tcp *tcp)
{
	struct vb_iwarp_transport *transport = tcp->transport;
	ssize_t count = read_once(tcp);

	if (count == -EAGAIN || count == -EINTR)
		return false;
	if (count <= 0) {
		lose(tcp, (int)-count);
		return true;
	}
	/* Reading an empty socket takes its lock, which bulk data on their way in need more. */
	transport->streak =
		transport->latest == tcp && count < BULK_BYTES ? transport->streak + 1 : 1;
	transport->latest = tcp;
	if (!tcp->wants_room || tcp->conn.state != VB_IWARP_OPEN)
		vb_iwarp_tcp_transmit(tcp);
	return true;
}

void vb_iwarp_tcp_end(struct vb_iwarp_tcp *tcp)
{
	vb_iwarp_end(&tcp->conn, VB_NO_EVENT);
	if (!tcp->closing)
		give_back(tcp);
}

static void nudge(struct vb_iwarp_tcp *tcp, vb_time now)
{
	if (tcp->nudge_delay == 0 || !vb_iwarp_nudge(&tcp->conn))
		return;
	tcp->nudge_delay = 4 * tcp->nudge_delay <= LAST_NUDGE ? 4 * tcp->nudge_delay : 0;
	if (tcp->nudge_delay)
		set_timer(tcp, now + tcp->nudge_delay);
}

static void timer_fired(struct vb_timer *timer, vb_time now)
{
	struct vb_iwarp_tcp *tcp = vb_container_of(timer, struct vb_iwarp_tcp, timer);
	struct vb_qp *qp = tcp->conn.qp;

	vb_spin_lock(&qp->lock);
	if (tcp->closing) {
		give_back(tcp);
	} else {
		nudge(tcp, now);
		vb_iwarp_tcp_transmit(tcp);
	}
	vb_spin_unlock(&qp->lock);
}

static void note_ends(struct vb_iwarp_tcp *tcp)
{
	struct vb_qp *qp = tcp->conn.qp;
	struct sockaddr_storage name = { 0 };
	socklen_t size = sizeof(name);

	if (getsockname(tcp->fd, (struct sockaddr *)&name, &size) == 0)
		vb_addr_from_socket(&qp->path.source, &tcp->local_port, (struct sockaddr *)&name);
	size = sizeof(name);
	if (getpeername(tcp->fd, (struct sockaddr *)&name, &size) == 0)
		vb_addr_from_socket(&qp->path.dest, &tcp->remote_port, (struct sockaddr *)&name);
}

int vb_iwarp_tcp_open(struct vb_iwarp_transport *transport, struct vb_qp *qp,
		      const struct vb_iwarp_loan *loan, int fd)
{
	struct vb_iwarp_tcp *tcp = calloc(1, sizeof(*tcp));

	if (!tcp)
		return -ENOMEM;
	tcp->transport = transport;
	tcp->serial = loan->serial;
	tcp->fd = fd;
	tcp->timer.fire = timer_fired;
	if (watch_socket(tcp, EPOLL_CTL_ADD) < 0) {
		int err = vb_fail(errno, "cannot watch the socket of QP %#x", qp->qpn);

		free(tcp);
		return err;
	}
	vb_iwarp_init(&tcp->conn, qp, &loan->terms);
	follow_emss(tcp);
	note_ends(tcp);
	vb_list_append(&transport->connections, &tcp->node);
	qp->transport_data = tcp;
	return 0;
}

int vb_iwarp_tcp_start(struct vb_iwarp_tcp *tcp)
{
	struct vb_iwarp_exchange exchange;
	int err;

	vb_iwarp_capture_open(tcp);
	err = call_hub(tcp->transport->base.nic, VB_IWARP_STARTED, tcp->serial, &exchange);
	if (err < 0)
		return err;
	tcp->started = true;
	if (tcp->conn.terms.initiator) {
		tcp->nudge_delay = FIRST_NUDGE;
		set_timer(tcp, vb_now() + FIRST_NUDGE);
	}
	vb_iwarp_capture_exchange(tcp, &exchange);
	return 0;
}

void vb_iwarp_tcp_free(struct vb_iwarp_tcp *tcp)
{
	give_back(tcp);
	tcp->conn.qp->transport_data = NULL;
	vb_list_remove(&tcp->node);
	vb_iwarp_fini(&tcp->conn);
	free(tcp);
}
