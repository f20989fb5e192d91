/*
 * One operation after another on a librdmacm connection, for scripts that break the network.
 *
 *   op_stream serve ADDRESS PORT
 *   op_stream write|send|read|atomic ADDRESS PORT COUNT [RDMA_OPTION_ID_ACK_TIMEOUT]
 *
 * Both print "timeout N", as ibv_query_qp gives it. The client goes on for at least COUNT
 * operations, and until its input ends or has a '.'. For each line of input it does two more, and
 * prints "slowest NANOSECONDS" of all since the last line. It ends with "done OPERATIONS", or with
 * "failed STATUS NANOSECONDS". It checks that each atomic is applied exactly once.
 */
#include "util/bytes.h"
#include "util/clock.h"

#include <err.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MESSAGE_BYTES 1024
#define RECEIVES 16
#define PAUSE (200 * VB_US)

static struct rdma_cm_id *id;
static struct ibv_mr *mr;
static uint64_t buffer[MESSAGE_BYTES / 8];
static uint8_t offer[12]; /* the server's address and key */
static uint64_t operations;
static vb_time slowest;

static void check(int result, const char *what)
{
	if (result)
		err(1, "%s", what);
}

static struct rdma_cm_id *create_endpoint(char **argv, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *info;
	struct ibv_qp_init_attr attr = { .cap = { 1, RECEIVES, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_cm_id *endpoint;

	check(rdma_getaddrinfo(argv[2], argv[3], &hints, &info), "rdma_getaddrinfo");
	check(rdma_create_ep(&endpoint, info, NULL, &attr), "rdma_create_ep");
	rdma_freeaddrinfo(info);
	return endpoint;
}

static struct rdma_conn_param prepare(void)
{
	mr = ibv_reg_mr(id->pd, buffer, sizeof(buffer),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				IBV_ACCESS_REMOTE_ATOMIC);
	if (!mr)
		err(1, "ibv_reg_mr");
	vb_put_be64(offer, (uintptr_t)buffer);
	vb_put_be32(offer + 8, mr->rkey);
	return (struct rdma_conn_param){ .private_data = offer,
					 .private_data_len = sizeof(offer),
					 .responder_resources = 4,
					 .initiator_depth = 4,
					 .retry_count = 7,
					 .rnr_retry_count = 7 };
}

static void print_timeout(void)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	check(ibv_query_qp(id->qp, &attr, IBV_QP_TIMEOUT, &init), "ibv_query_qp");
	printf("timeout %u\n", attr.timeout);
}

static int serve(char **argv)
{
	struct rdma_cm_id *listener = create_endpoint(argv, RAI_PASSIVE);
	struct rdma_conn_param parameters;
	struct ibv_wc wc;

	check(rdma_listen(listener, 1), "rdma_listen");
	puts("listening");
	check(rdma_get_request(listener, &id), "rdma_get_request");
	parameters = prepare();
	for (int i = 0; i < RECEIVES; i++)
		check(rdma_post_recv(id, NULL, buffer, sizeof(buffer), mr), "rdma_post_recv");
	check(rdma_accept(id, &parameters), "rdma_accept");
	print_timeout();
	while (rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS)
		check(rdma_post_recv(id, NULL, buffer, sizeof(buffer), mr), "rdma_post_recv");
	return 0;
}

static void perform(enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = { (uintptr_t)buffer, sizeof(buffer), mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = opcode }, *bad;
	vb_time start = vb_now(), taken;
	struct ibv_wc wc;

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		sge.length = sizeof(buffer[0]);
		wr.wr.atomic.remote_addr = vb_get_be64(offer);
		wr.wr.atomic.rkey = vb_get_be32(offer + 8);
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = vb_get_be64(offer);
		wr.wr.rdma.rkey = vb_get_be32(offer + 8);
	}
	check(rdma_seterrno(ibv_post_send(id->qp, &wr, &bad)), "ibv_post_send");
	check(rdma_get_send_comp(id, &wc) != 1, "rdma_get_send_comp");
	taken = vb_now() - start;
	if (wc.status != IBV_WC_SUCCESS) {
		printf("failed %d %lld\n", wc.status, (long long)taken);
		exit(1);
	}
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD && buffer[0] != operations)
		errx(1, "atomic %llu found %llu", (unsigned long long)operations,
		     (unsigned long long)buffer[0]);
	operations++;
	if (taken > slowest)
		slowest = taken;
}

/* Pauses between operations. Returns false at the end of the input. */
static bool obey_input(enum ibv_wr_opcode opcode)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	char byte;

	if (ppoll(&input, 1, &(struct timespec){ 0, PAUSE }, NULL) <= 0)
		return true;
	if (read(STDIN_FILENO, &byte, 1) != 1 || byte == '.')
		return false;
	if (byte == '\n') {
		perform(opcode);
		perform(opcode);
		printf("slowest %lld\n", (long long)slowest);
		slowest = 0;
	}
	return true;
}

static enum ibv_wr_opcode opcode_of(const char *name)
{
	if (strcmp(name, "atomic") == 0)
		return IBV_WR_ATOMIC_FETCH_AND_ADD;
	if (strcmp(name, "read") == 0)
		return IBV_WR_RDMA_READ;
	return strcmp(name, "send") == 0 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
}

static int run_client(char **argv)
{
	enum ibv_wr_opcode opcode = opcode_of(argv[1]);
	uint64_t count = strtoull(argv[4], NULL, 10);
	struct rdma_conn_param parameters;

	id = create_endpoint(argv, 0);
	if (argv[5]) {
		uint8_t timeout = (uint8_t)strtoul(argv[5], NULL, 10);

		check(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1),
		      "rdma_set_option");
	}
	parameters = prepare();
	check(rdma_connect(id, &parameters), "rdma_connect");
	memcpy(offer, id->event->param.conn.private_data, sizeof(offer));
	print_timeout();
	while (obey_input(opcode) || operations < count)
		perform(opcode);
	/* The last one shows whether the one before it was applied again. */
	perform(opcode);
	printf("done %llu\n", (unsigned long long)operations);
	return 0;
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc == 4 && strcmp(argv[1], "serve") == 0)
		return serve(argv);
	if (argc == 5 || argc == 6)
		return run_client(argv);
	errx(2, "see the top of op_stream.c for its usage");
}
