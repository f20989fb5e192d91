/*
 * hasty DEED [ENDING]: a QP that is connected to itself, with a bug or without.
 *
 *   reuse, wait    changes a WRITE's buffer before, or after, its completion
 *   peek, fetch    looks at a READ's buffer before, or after, its completion
 *   count          prints how many polls each of some WRITEs takes
 *
 * It ends by returning 0, or with: fail, _exit, kill, fork.
 */
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

static struct {
	char message[64], remote[64];
} buffers;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;

static void require(bool holds, const char *what)
{
	if (holds)
		return;
	perror(what);
	exit(2);
}

static void connect_to_itself(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .qp_access_flags = RIGHTS,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .max_rd_atomic = 1,
				    .max_dest_rd_atomic = 1,
				    .ah_attr = { .is_global = 1, .port_num = 1 } };
	static const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC,
	};

	require(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "GID");
	for (int step = 0; step < 3; step++, attr.qp_state++)
		require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]), "connecting");
}

static void set_up(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list && *list ? ibv_open_device(*list) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;

	require(pd, "device");
	ibv_free_device_list(list);
	mr = ibv_reg_mr(pd, &buffers, sizeof(buffers), RIGHTS);
	cq = ibv_create_cq(context, 4, NULL, NULL, 0);
	qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = cq,
							   .recv_cq = cq,
							   .cap = { 2, 2, 1, 1, 0 },
							   .qp_type = IBV_QPT_RC,
							   .sq_sig_all = 1 });
	require(mr && qp, "objects");
	connect_to_itself();
}

static void send_message(enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = { (uintptr_t)buffers.message, sizeof(buffers.message), mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = opcode,
				  .wr.rdma = { (uintptr_t)buffers.remote, mr->rkey } };
	struct ibv_send_wr *bad;

	require(!ibv_post_send(qp, &wr, &bad), "post");
}

static int await_completion(void)
{
	struct ibv_wc wc;
	int polls = 1, found;

	while (!(found = ibv_poll_cq(cq, 1, &wc)))
		polls++;
	require(found == 1 && wc.status == IBV_WC_SUCCESS, "completion");
	return polls;
}

static int end(const char *how)
{
	int status;

	fflush(stdout);
	if (strcmp(how, "_exit") == 0)
		_exit(0);
	if (strcmp(how, "kill") == 0)
		raise(SIGKILL);
	if (strcmp(how, "fork") == 0) {
		if (fork() == 0)
			return 0;
		require(wait(&status) > 0, "wait");
		printf("the child exited with %d\n", status);
	}
	return strcmp(how, "fail") == 0 ? 3 : 0;
}

int main(int argc, char **argv)
{
	const char *deed = argc > 1 ? argv[1] : "";
	bool hasty = strcmp(deed, "reuse") == 0 || strcmp(deed, "peek") == 0;
	bool reads = strcmp(deed, "peek") == 0 || strcmp(deed, "fetch") == 0;
	bool counts = strcmp(deed, "count") == 0;
	int rounds = counts ? 20 : 3;
	volatile char seen = 0;

	set_up();
	for (int round = 0; round < rounds; round++) {
		int polls;

		send_message(reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
		polls = hasty ? 0 : await_completion();
		if (reads)
			seen = *(const char *)mr->addr;
		else
			buffers.message[0]++;
		if (hasty)
			await_completion();
		if (counts)
			printf("%d ", polls);
	}
	(void)seen;
	printf("sent %d messages\n", rounds);
	return end(argc > 2 ? argv[2] : "");
}
