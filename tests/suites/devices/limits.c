/*
 * test_device_limits ADDRESS: goes through a connection's life with 0, 1, 2... descriptors to
 * spare, until they are enough. Every failure on the way must come with a line that names the
 * limit.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_SECONDS 60
#define MOST_NEEDED 64

#define need(condition)                                                                            \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			dprintf(STDERR_FILENO, "%s: %s\n", #condition, strerror(errno));           \
			_exit(1);                                                                  \
		}                                                                                  \
	} while (0)

static struct rdma_event_channel *channel;

static struct rdma_cm_id *await(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	need(rdma_get_cm_event(channel, &event) == 0);
	need(event->event == type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	need(rdma_create_qp(id, NULL, &attr) == 0);
}

static void pass_message(struct rdma_cm_id *from, struct rdma_cm_id *to)
{
	struct ibv_wc wc;

	need(rdma_post_recvv(to, NULL, NULL, 0) == 0);
	need(rdma_post_sendv(from, NULL, NULL, 0, IBV_SEND_SIGNALED) == 0);
	need(rdma_get_send_comp(from, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	need(rdma_get_recv_comp(to, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

static void connect_and_send(const char *address)
{
	struct sockaddr_in name = { .sin_family = AF_INET };
	struct rdma_cm_id *listener, *client, *server;

	need(inet_pton(AF_INET, address, &name.sin_addr) == 1);
	need(channel = rdma_create_event_channel());
	need(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) == 0);
	need(rdma_bind_addr(listener, (struct sockaddr *)&name) == 0);
	need(rdma_listen(listener, 1) == 0);
	need(rdma_create_id(channel, &client, NULL, RDMA_PS_TCP) == 0);
	need(rdma_resolve_addr(client, NULL, rdma_get_local_addr(listener), 1000) == 0);
	need(rdma_resolve_route(await(RDMA_CM_EVENT_ADDR_RESOLVED), 1000) == 0);
	add_qp(await(RDMA_CM_EVENT_ROUTE_RESOLVED));
	need(rdma_connect(client, NULL) == 0);
	server = await(RDMA_CM_EVENT_CONNECT_REQUEST);
	add_qp(server);
	need(rdma_accept(server, NULL) == 0);
	await(RDMA_CM_EVENT_ESTABLISHED);
	await(RDMA_CM_EVENT_ESTABLISHED);
	pass_message(client, server);
}

static void run_child(const char *address, int log, unsigned spare)
{
	struct rlimit limit = { STDERR_FILENO + 1 + spare, STDERR_FILENO + 1 + spare };

	dup2(log, STDERR_FILENO);
	closefrom(STDERR_FILENO + 1);
	need(setrlimit(RLIMIT_NOFILE, &limit) == 0);
	alarm(PATIENCE_SECONDS);
	connect_and_send(address);
	_exit(0);
}

int main(int argc, char **argv)
{
	for (unsigned spare = 0; argc > 1 && spare < MOST_NEEDED; spare++) {
		int log = memfd_create("stderr", 0), status;
		char said[4096] = "";

		if (fork() == 0)
			run_child(argv[1], log, spare);
		need(wait(&status) > 0 && pread(log, said, sizeof(said) - 1, 0) >= 0);
		close(log);
		if (status == 0)
			return spare == 0;
		if (!WIFEXITED(status) || strncmp(said, "verbena: ", 9) != 0 ||
		    !strstr(said, "ulimit -n")) {
			printf("with %u to spare, status %#x and:\n%s", spare, (unsigned)status,
			       said);
			return 1;
		}
	}
	return 1;
}
