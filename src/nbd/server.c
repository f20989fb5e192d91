#include "nbd/server.h"

#include "nbd/client.h"
#include "nvme/host/host.h"
#include "util/batching.h"
#include "util/log.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CLIENTS 256
#define BATCH 32

struct nbd_server {
	struct vb_nbd_export *export;
	uint32_t depth;
	int epoll_fd, listener, stop_fd;
	struct vb_list clients;
	unsigned client_count;
	bool stopping;
	struct vb_batching batching;
};

static int watch(struct nbd_server *server, int fd, uint32_t events, void *tag)
{
	struct epoll_event event = { .events = events | EPOLLET, .data.ptr = tag };

	if (epoll_ctl(server->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
		return vb_fail(errno, "cannot watch a socket");
	return 0;
}

static void admit_client(struct nbd_server *server, int fd)
{
	struct vb_nbd_client *client = NULL;

	if (server->client_count == MAX_CLIENTS)
		vb_warn("refused an NBD client: there are %d already", MAX_CLIENTS);
	else if (!(client = vb_nbd_client_create(fd, server->export, server->depth)))
		vb_warn("refused an NBD client: there is no memory");
	if (!client) {
		close(fd);
	} else if (watch(server, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP, client)) {
		vb_nbd_client_destroy(client);
	} else {
		vb_list_append(&server->clients, &client->link);
		server->client_count++;
	}
}

static void accept_clients(struct nbd_server *server)
{
	int fd;

	while ((fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0)
		admit_client(server, fd);
	if (errno != EAGAIN)
		vb_log_failure(errno, "cannot accept an NBD client");
}

static void take_events(struct nbd_server *server)
{
	struct epoll_event events[BATCH];
	int count = epoll_wait(server->epoll_fd, events, BATCH, 0);

	for (int i = 0; i < count; i++) {
		struct vb_nbd_client *client = events[i].data.ptr;

		if (events[i].data.ptr == &server->listener) {
			accept_clients(server);
		} else if (events[i].data.ptr == &server->stop_fd) {
			server->stopping = true;
		} else {
			client->hung_up |= !!(events[i].events & ~(EPOLLIN | EPOLLOUT));
			client->readable |= !!(events[i].events & ~EPOLLOUT);
			client->writable |= !!(events[i].events & ~EPOLLIN);
		}
	}
}

static struct vb_nbd_client *client_at(struct vb_list *node)
{
	return vb_container_of(node, struct vb_nbd_client, link);
}

static void remove_client(struct nbd_server *server, struct vb_nbd_client *client)
{
	vb_list_remove(&client->link);
	server->client_count--;
	vb_nbd_client_destroy(client);
}

/* Returns how many I/Os finished, or the host's failure. */
static int drive_host(struct nbd_server *server, int sleep_fd)
{
	struct vb_nvme_io *done[BATCH];
	int count = vb_nvme_turn(server->export->host, done, BATCH, sleep_fd);

	for (int i = 0; i < count; i++)
		vb_nbd_export_complete(server->export, done[i]);
	return count;
}

/* Returns 1 if there was any work, 0 if not, or the host's failure. */
static int do_round(struct nbd_server *server)
{
	uint32_t in_flight = 0;
	bool worked = false;
	int count;

	take_events(server);
	vb_list_for_each(node, &server->clients) {
		worked |= vb_nbd_client_receive(client_at(node));
		in_flight += client_at(node)->request_count;
	}
	if (worked)
		vb_batching_follow(&server->batching, in_flight);
	count = drive_host(server, -1);
	vb_list_for_each_safe(node, &server->clients) {
		worked |= vb_nbd_client_send(client_at(node));
		if (vb_nbd_client_is_over(client_at(node)))
			remove_client(server, client_at(node));
	}
	return count < 0 ? count : worked || count;
}

static int run(struct nbd_server *server)
{
	vb_time idle_since = 0;
	int result = 0;

	while (result >= 0 && !server->stopping) {
		result = do_round(server);
		if (result)
			idle_since = 0;
		else if (!server->stopping && !vb_nvme_keep_polling(&idle_since))
			result = drive_host(server, server->epoll_fd);
	}
	return VB_MIN(result, 0);
}

int vb_nbd_serve(struct vb_nbd_export *export, int listener, uint32_t depth, int stop_fd)
{
	struct nbd_server server = { .export = export,
				     .depth = depth,
				     .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
				     .listener = listener,
				     .stop_fd = stop_fd };
	int err;

	if (server.epoll_fd < 0)
		return vb_fail(errno, "cannot watch sockets");
	vb_list_init(&server.clients);
	err = watch(&server, listener, EPOLLIN, &server.listener);
	if (!err)
		err = watch(&server, stop_fd, EPOLLIN, &server.stop_fd);
	if (!err)
		err = run(&server);
	vb_list_for_each_safe(node, &server.clients)
		remove_client(&server, client_at(node));
	close(server.epoll_fd);
	return err;
}
