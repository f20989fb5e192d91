#include "nvme/target/connection.h"

#include "util/log.h"
#include "util/memfd.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MAX_CONNECTIONS 1024
#define CONNECT_TIME (10 * VB_SECOND)
/* How long one admin queue may keep the others waiting. */
#define ADMIN_ROUNDS 64

struct vb_nvme_connection {
	struct vb_nvme_queue queue;
	struct vb_nvme_transport *transport;
	struct vb_list link;
	struct vb_timer timer;

	atomic_bool stopping;
	atomic_bool stopped;  /* nothing runs on the queue, and the disk has let go of it */
	struct vb_watch bell; /* an eventfd, which makes the queue's driver look again */

	bool has_thread;
	pthread_t thread;
	bool watched;
	struct vb_watch channel, disk;
};

static void stop(struct vb_nvme_connection *connection)
{
	vb_store(&connection->stopping, true);
	vb_eventfd_signal(connection->bell.fd);
}

static void close_sq(struct vb_nvme_sq *sq)
{
	stop(vb_container_of(sq, struct vb_nvme_connection, queue.sq));
}

void vb_nvme_transport_drop(struct rdma_cm_id *id)
{
	stop(id->context);
}

static bool is_running(struct vb_nvme_connection *connection)
{
	return !connection->queue.failure && !vb_load(&connection->stopping);
}

static void mark_stopped(struct vb_nvme_connection *connection)
{
	/* Pairs with the acquire in vb_nvme_transport_reap, which then owns the queue. */
	vb_store_release(&connection->stopped, true);
	vb_eventfd_signal(connection->transport->reaper.fd);
}

static void sleep_until_work(struct vb_nvme_connection *connection)
{
	struct vb_nvme_queue *queue = &connection->queue;
	struct pollfd fds[] = { { .fd = queue->qp.channel->fd, .events = POLLIN },
				{ .fd = vb_nvme_engine_fd(&queue->engine), .events = POLLIN },
				{ .fd = connection->bell.fd, .events = POLLIN } };

	if (vb_nvme_queue_may_sleep(queue) &&
	    vb_nvme_poll_until(fds, VB_LEN(fds), vb_nvme_queue_next_due(queue)) > 0 &&
	    fds[0].revents)
		vb_nvme_queue_wake(queue);
}

static void *serve_io_queue(void *argument)
{
	struct vb_nvme_connection *connection = argument;
	vb_time idle_since = 0;
	char name[16];

	snprintf(name, sizeof(name), "nvme-io-%u", connection->queue.sq.qid);
	pthread_setname_np(pthread_self(), name);
	while (is_running(connection)) {
		if (vb_nvme_queue_poll(&connection->queue))
			idle_since = 0;
		else if (!vb_nvme_keep_polling(&idle_since))
			sleep_until_work(connection);
	}
	vb_nvme_engine_fini(&connection->queue.engine);
	mark_stopped(connection);
	return NULL;
}

static void unwatch(struct vb_nvme_connection *connection)
{
	struct vb_loop *loop = &connection->transport->loop;

	if (!connection->watched)
		return;
	connection->watched = false;
	vb_loop_unwatch(loop, &connection->bell);
	vb_loop_unwatch(loop, &connection->channel);
	if (connection->disk.fd >= 0)
		vb_loop_unwatch(loop, &connection->disk);
}

static void set_timer(struct vb_nvme_connection *connection)
{
	vb_timer_set(&connection->transport->loop.timers, &connection->timer,
		     vb_load(&connection->queue.sq.deadline));
}

static void serve_admin_queue(struct vb_nvme_connection *connection)
{
	struct vb_nvme_queue *queue = &connection->queue;

	for (unsigned round = 0; is_running(connection); round++) {
		if (round == ADMIN_ROUNDS)
			vb_eventfd_signal(connection->bell.fd);
		if (round == ADMIN_ROUNDS || vb_nvme_queue_may_sleep(queue)) {
			set_timer(connection);
			return;
		}
	}
	/* A shutdown may still be syncing, and other hosts should not wait for that. */
	while (vb_nvme_engine_poll(&queue->engine))
		;
	if (!queue->engine.in_flight) {
		unwatch(connection);
		mark_stopped(connection);
	}
}

static void on_bell(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	serve_admin_queue(vb_container_of(watch, struct vb_nvme_connection, bell));
}

static void on_channel(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_nvme_connection *connection =
		vb_container_of(watch, struct vb_nvme_connection, channel);

	vb_nvme_queue_wake(&connection->queue);
	serve_admin_queue(connection);
}

static void on_disk(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	serve_admin_queue(vb_container_of(watch, struct vb_nvme_connection, disk));
}

static void on_deadline(struct vb_timer *timer, vb_time now)
{
	struct vb_nvme_connection *connection =
		vb_container_of(timer, struct vb_nvme_connection, timer);
	const struct vb_nvme_sq *sq = &connection->queue.sq;

	/* It may be this process that was held up, with a Keep Alive waiting all the while. */
	if (connection->watched)
		serve_admin_queue(connection);
	if (vb_load(&connection->stopping) || vb_load(&connection->stopped))
		return;
	if (now < vb_load(&sq->deadline)) {
		set_timer(connection);
		return;
	}
	if (sq->qid == 0 && sq->controller)
		vb_nvme_controller_end(sq->controller, "it sent no Keep Alive in time");
	else
		vb_warn("dropping the host at %s: it sent no Connect in time", sq->peer.text);
	stop(connection);
}

static int watch_admin_queue(struct vb_nvme_connection *connection)
{
	struct vb_loop *loop = &connection->transport->loop;
	struct vb_nvme_queue *queue = &connection->queue;
	int err;

	connection->channel = (struct vb_watch){ queue->qp.channel->fd, on_channel };
	connection->disk = (struct vb_watch){ vb_nvme_engine_fd(&queue->engine), on_disk };
	connection->watched = true;
	err = vb_loop_watch(loop, &connection->bell, EPOLLIN);
	if (!err)
		err = vb_loop_watch(loop, &connection->channel, EPOLLIN);
	if (!err && connection->disk.fd >= 0)
		err = vb_loop_watch(loop, &connection->disk, EPOLLIN);
	vb_eventfd_signal(connection->bell.fd);
	return err;
}

static int start(struct vb_nvme_connection *connection)
{
	int err;

	set_timer(connection);
	if (connection->queue.sq.qid == 0)
		return watch_admin_queue(connection);
	err = pthread_create(&connection->thread, NULL, serve_io_queue, connection);
	connection->has_thread = !err;
	return -err;
}

static void destroy(struct vb_nvme_connection *connection)
{
	struct vb_nvme_transport *transport = connection->transport;
	const char *failure;

	if (connection->has_thread)
		pthread_join(connection->thread, NULL);
	failure = connection->queue.failure;
	if (failure && failure[0] && !vb_load(&connection->stopping))
		vb_warn("lost queue %u of the host at %s: %s", connection->queue.sq.qid,
			connection->queue.sq.peer.text, failure);
	unwatch(connection);
	vb_timer_cancel(&transport->loop.timers, &connection->timer);
	vb_nvme_queue_close(&connection->queue);
	if (connection->bell.fd >= 0)
		close(connection->bell.fd);
	vb_list_remove(&connection->link);
	transport->connection_count--;
	free(connection);
}

void vb_nvme_transport_reap(struct vb_nvme_transport *transport, const char *why)
{
	vb_list_for_each(node, &transport->subsystem.controllers) {
		if (why)
			vb_nvme_controller_end(
				vb_container_of(node, struct vb_nvme_controller, link), why);
	}
	vb_list_for_each_safe(node, &transport->connections) {
		struct vb_nvme_connection *connection =
			vb_container_of(node, struct vb_nvme_connection, link);

		if (why)
			stop(connection);
		if (why || vb_load_acquire(&connection->stopped))
			destroy(connection);
	}
}

static enum nvmf_rdma_prtype provider_of(struct rdma_cm_id *id)
{
	struct ibv_port_attr port;

	if (id->verbs->device->transport_type == IBV_TRANSPORT_IWARP)
		return NVMF_RDMA_PRTYPE_IWARP;
	if (ibv_query_port(id->verbs, id->port_num, &port))
		return NVMF_RDMA_PRTYPE_NOT_SPECIFIED;
	return port.link_layer == IBV_LINK_LAYER_ETHERNET ? NVMF_RDMA_PRTYPE_ROCEV2
							  : NVMF_RDMA_PRTYPE_IB;
}

static struct vb_nvme_connection *create(struct vb_nvme_transport *transport,
					 struct vb_nvme_port *port, struct rdma_cm_id *id,
					 const struct vb_nvme_cm_request *request)
{
	struct vb_nvme_connection *connection = calloc(1, sizeof(*connection));
	struct vb_nvme_sq *sq;

	if (!connection)
		return NULL;
	connection->transport = transport;
	connection->timer.fire = on_deadline;
	connection->bell = (struct vb_watch){ eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), on_bell };
	connection->queue.qp.id = id;
	id->context = connection;
	vb_nvme_endpoint_set(&connection->queue.sq.peer, rdma_get_peer_addr(id));
	vb_list_append(&transport->connections, &connection->link);
	transport->connection_count++;

	sq = &connection->queue.sq;
	sq->subsystem = &transport->subsystem;
	sq->qid = le16toh(request->qid);
	sq->capacity = le16toh(request->host_last_entry) + 1;
	sq->provider = provider_of(id);
	sq->port = port;
	sq->close = close_sq;
	vb_nvme_endpoint_set(&sq->local, rdma_get_local_addr(id));
	vb_store(&sq->deadline, vb_now() + CONNECT_TIME);
	return connection;
}

/* The host never reads from us, and may offer to serve more READs than our device can send. */
static int accept_queue(struct vb_nvme_queue *queue, uint8_t reads_offered)
{
	const struct vb_nvme_cm_accept reply = { .receive_size = htole16(queue->sq.capacity) };
	struct rdma_conn_param param = { .private_data = &reply,
					 .private_data_len = sizeof(reply),
					 .rnr_retry_count = VB_NVME_RETRIES };
	struct ibv_device_attr device;
	int err = ibv_query_device(queue->qp.id->verbs, &device);

	if (err)
		return vb_negative_errno(err);
	param.initiator_depth = (uint8_t)VB_MIN(reads_offered, device.max_qp_init_rd_atom);
	return rdma_accept(queue->qp.id, &param) ? vb_negative_errno(errno) : 0;
}

static void reject(struct rdma_cm_id *id, enum vb_nvme_cm_status status)
{
	const struct vb_nvme_cm_reject reply = { .status = htole16(status) };

	rdma_reject(id, &reply, sizeof(reply));
}

static enum vb_nvme_cm_status check_request(const struct vb_nvme_cm_request *request, size_t length)
{
	unsigned last_entry = le16toh(request->host_last_entry);

	if (length < sizeof(*request))
		return VB_NVME_CM_INVALID_LENGTH;
	if (request->format)
		return VB_NVME_CM_INVALID_FORMAT;
	if (le16toh(request->qid) > VB_NVME_MAX_IO_QUEUES)
		return VB_NVME_CM_INVALID_QID;
	if (last_entry == 0 ||
	    last_entry >= (request->qid ? VB_NVME_MAX_DEPTH : VB_NVME_ADMIN_DEPTH))
		return VB_NVME_CM_INVALID_SEND_SIZE;
	if (le16toh(request->host_receive_size) < last_entry)
		return VB_NVME_CM_INVALID_RECEIVE_SIZE;
	return VB_NVME_CM_OK;
}

void vb_nvme_transport_admit(struct vb_nvme_transport *transport, struct vb_nvme_port *port,
			     const struct vb_nvme_event *event)
{
	const struct rdma_conn_param *param = &event->cm.param.conn;
	struct vb_nvme_connection *connection = NULL;
	struct rdma_cm_id *id = event->cm.id;
	struct vb_nvme_cm_request request;
	enum vb_nvme_cm_status status;
	int err;

	memcpy(&request, event->private_data, sizeof(request));
	status = check_request(&request, param->private_data_len);
	if (!status && !param->initiator_depth)
		status = VB_NVME_CM_INVALID_IRD;
	if (!status && transport->connection_count < MAX_CONNECTIONS)
		connection = create(transport, port, id, &request);
	if (!connection) {
		struct vb_nvme_endpoint peer;

		vb_nvme_endpoint_set(&peer, rdma_get_peer_addr(id));
		status = status ? status : VB_NVME_CM_NO_RESOURCES;
		vb_warn("refused a queue of the host at %s: %s", peer.text,
			vb_nvme_cm_status_text(status));
		reject(id, status);
		rdma_destroy_id(id);
		return;
	}
	err = connection->bell.fd < 0 ? -EMFILE : vb_nvme_queue_open(&connection->queue);
	if (!err)
		err = accept_queue(&connection->queue, param->initiator_depth);
	if (!err)
		err = start(connection);
	if (err) {
		vb_log_failure(-err, "cannot make a queue for the host at %s%s",
			       connection->queue.sq.peer.text,
			       err == -ENOMEM	? " (is 'ulimit -l' too low?)"
			       : err == -EINVAL ? " (it may have gone meanwhile)"
						: "");
		reject(id, VB_NVME_CM_NO_RESOURCES);
		destroy(connection);
	}
}
