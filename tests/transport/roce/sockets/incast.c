/*
 * Many senders, one receiving process.
 *
 *   incast receive ADDRESS PORT COUNT      prints the goodput of all, the least and the most
 *   incast send ADDRESS PORT MILLISECONDS  writes for that long, once all COUNT have connected
 */
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MESSAGE (256 << 10)
#define DEPTH 8
#define MOST_SENDERS 64

/* The receiver says where to write, and the sender how much it has written. */
struct note {
	uint64_t addr, bytes;
	uint32_t key;
};

struct link {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct note in, out;
	char data[MESSAGE];
};

static void require(bool holds, const char *what)
{
	if (holds)
		return;
	perror(what);
	exit(1);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static struct rdma_cm_id *open_endpoint(const char *address, const char *port, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *found;
	struct ibv_qp_init_attr attr = { .cap = { DEPTH, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;

	require(!rdma_getaddrinfo(address, port, &hints, &found), "rdma_getaddrinfo");
	require(!rdma_create_ep(&id, found, NULL, &attr), "rdma_create_ep");
	rdma_freeaddrinfo(found);
	return id;
}

static void prepare(struct link *link)
{
	link->mr = rdma_reg_write(link->id, link, sizeof(*link));
	require(link->mr, "rdma_reg_write");
	require(!rdma_post_recv(link->id, NULL, &link->in, sizeof(link->in), link->mr), "receive");
}

static void complete(struct link *link, int (*wait)(struct rdma_cm_id *, struct ibv_wc *))
{
	struct ibv_wc wc;

	require(wait(link->id, &wc) == 1, "waiting for a completion");
	require(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
}

static void send_note(struct link *link)
{
	require(!rdma_post_send(link->id, NULL, &link->out, sizeof(link->out), link->mr, 0),
		"send");
}

static void receive(struct rdma_cm_id *listener, int count)
{
	static struct link links[MOST_SENDERS];
	uint64_t total = 0, least = UINT64_MAX, most = 0;
	double began, scale;

	require(count <= MOST_SENDERS && !rdma_listen(listener, count), "rdma_listen");
	for (struct link *link = links; link < links + count; link++) {
		require(!rdma_get_request(listener, &link->id), "rdma_get_request");
		prepare(link);
		link->out = (struct note){ .addr = (uintptr_t)link->data, .key = link->mr->rkey };
		require(!rdma_accept(link->id, NULL), "rdma_accept");
	}
	began = now();
	for (struct link *link = links; link < links + count; link++)
		send_note(link);
	for (struct link *link = links; link < links + count; link++) {
		complete(link, rdma_get_recv_comp);
		total += link->in.bytes;
		least = link->in.bytes < least ? link->in.bytes : least;
		most = link->in.bytes > most ? link->in.bytes : most;
	}
	scale = 1 / (now() - began) / (1 << 20);
	printf("%.2f %.2f %.2f MiB/s\n", (double)total * scale, (double)least * scale,
	       (double)most * scale);
}

static void transmit(struct rdma_cm_id *id, double seconds)
{
	static struct link link;
	int under_way = 0;
	double until;

	link.id = id;
	prepare(&link);
	require(!rdma_connect(id, NULL), "rdma_connect");
	complete(&link, rdma_get_recv_comp);
	until = now() + seconds;
	do {
		for (; under_way < DEPTH && now() < until; under_way++)
			require(!rdma_post_write(id, NULL, link.data, MESSAGE, link.mr, 0,
						 link.in.addr, link.in.key),
				"write");
		if (under_way) {
			complete(&link, rdma_get_send_comp);
			link.out.bytes += MESSAGE;
		}
	} while (--under_way > 0);
	send_note(&link);
	complete(&link, rdma_get_send_comp);
}

int main(int argc, char **argv)
{
	if (argc != 5) {
		fprintf(stderr, "usage: incast receive|send ADDRESS PORT COUNT|MILLISECONDS\n");
		return 2;
	}
	if (strcmp(argv[1], "receive") == 0)
		receive(open_endpoint(argv[2], argv[3], RAI_PASSIVE), atoi(argv[4]));
	else
		transmit(open_endpoint(argv[2], argv[3], 0), atoi(argv[4]) * 1e-3);
	return 0;
}
