/*
 * READs under keys that last for one READ each, as those of an NVMe host do.
 *
 *   rekey lend ADDRESS PORT          offers a new key, and revokes it when the borrower has done
 *   rekey borrow ADDRESS PORT COUNT  reads under so many keys, checks the data and prints "done"
 */
#include "util/bytes.h"

#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct rdma_cm_id *id;
static struct ibv_mr *mr;
static struct {
	uint8_t in[12], out[12]; /* an address and a key */
	uint8_t data[2048];
} memory;

static void check(int result, const char *what)
{
	if (result)
		err(1, "%s", what);
}

static void complete(int (*wait)(struct rdma_cm_id *, struct ibv_wc *), const char *what)
{
	struct ibv_wc wc;

	check(wait(id, &wc) != 1, what);
	if (wc.status != IBV_WC_SUCCESS)
		errx(1, "%s: %s", what, ibv_wc_status_str(wc.status));
}

static struct rdma_cm_id *create_endpoint(char **argv, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *info;
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .sq_sig_all = 1 };
	struct rdma_cm_id *endpoint;

	check(rdma_getaddrinfo(argv[2], argv[3], &hints, &info), "rdma_getaddrinfo");
	check(rdma_create_ep(&endpoint, info, NULL, &attr), "rdma_create_ep");
	rdma_freeaddrinfo(info);
	return endpoint;
}

static void expect_message(void)
{
	check(rdma_post_recv(id, NULL, memory.in, sizeof(memory.in), mr), "rdma_post_recv");
}

static void send_message(void)
{
	check(rdma_post_send(id, NULL, memory.out, sizeof(memory.out), mr, 0), "rdma_post_send");
	complete(rdma_get_send_comp, "SEND");
}

static void join(int (*connect)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct rdma_conn_param parameters = { .responder_resources = 16,
					      .initiator_depth = 16,
					      .retry_count = 7,
					      .rnr_retry_count = 7 };

	mr = rdma_reg_msgs(id, &memory, sizeof(memory));
	check(!mr, "rdma_reg_msgs");
	expect_message();
	check(connect(id, &parameters), "connecting");
}

/* It goes on until it is killed, or its connection ends. */
static _Noreturn void lend(struct rdma_cm_id *listener)
{
	check(rdma_listen(listener, 1), "rdma_listen");
	puts("listening");
	check(rdma_get_request(listener, &id), "rdma_get_request");
	join(rdma_accept);
	for (uint8_t round = 0;; round++) {
		struct ibv_mr *loan = rdma_reg_read(id, memory.data, sizeof(memory.data));

		check(!loan, "rdma_reg_read");
		memset(memory.data, round, sizeof(memory.data));
		vb_put_be64(memory.out, (uintptr_t)memory.data);
		vb_put_be32(memory.out + 8, loan->rkey);
		send_message();
		complete(rdma_get_recv_comp, "receiving");
		check(rdma_dereg_mr(loan), "rdma_dereg_mr");
		expect_message();
	}
}

static void borrow(unsigned count)
{
	join(rdma_connect);
	for (unsigned round = 0; round < count; round++) {
		complete(rdma_get_recv_comp, "receiving");
		check(rdma_post_read(id, NULL, memory.data, sizeof(memory.data), mr, 0,
				     vb_get_be64(memory.in), vb_get_be32(memory.in + 8)),
		      "rdma_post_read");
		complete(rdma_get_send_comp, "READ");
		if (memory.data[sizeof(memory.data) - 1] != (uint8_t)round)
			errx(1, "READ %u brought the wrong data", round);
		expect_message();
		send_message();
	}
	puts("done");
}

int main(int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc == 4 && strcmp(argv[1], "lend") == 0)
		lend(create_endpoint(argv, RAI_PASSIVE));
	if (argc != 5 || strcmp(argv[1], "borrow") != 0)
		errx(2, "see the top of rekey.c for its usage");
	id = create_endpoint(argv, 0);
	borrow(strtoul(argv[4], NULL, 10));
	return 0;
}
