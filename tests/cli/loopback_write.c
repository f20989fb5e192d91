/* Two processes, one WRITE into heap memory and one READ back: something to run under tools. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define BYTES 100000
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

#define check(condition)                                                                           \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			perror(#condition);                                                        \
			exit(1);                                                                   \
		}                                                                                  \
	} while (0)

struct endpoint {
	union ibv_gid gid;
	uint64_t address;
	uint32_t qpn, rkey;
};

static void connect_qp(struct ibv_qp *qp, const struct endpoint *peer)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qpn,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.timeout = 20,
		.retry_cnt = 7,
		.ah_attr = { .is_global = 1,
			     .port_num = 1,
			     .grh = { .dgid = peer->gid, .hop_limit = 1 } },
	};

	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				     IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				     IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void transfer(struct ibv_qp *qp, struct ibv_mr *mr, const struct endpoint *peer,
		     enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, BYTES, mr->lkey };
	struct ibv_send_wr *bad, request = { .opcode = opcode,
					     .sg_list = &sge,
					     .num_sge = 1,
					     .send_flags = IBV_SEND_SIGNALED,
					     .wr.rdma = { peer->address, peer->rkey } };
	struct ibv_wc wc;

	check(!ibv_post_send(qp, &request, &bad));
	while (ibv_poll_cq(qp->send_cq, 1, &wc) == 0)
		usleep(1000);
	check(wc.status == IBV_WC_SUCCESS);
}

static void meet(int fd)
{
	char byte = 0;

	check(write(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 1);
}

static void take_part(struct ibv_qp *qp, struct ibv_mr *mr, int fd, int initiator)
{
	struct endpoint peer,
		own = { .address = (uintptr_t)mr->addr, .qpn = qp->qp_num, .rkey = mr->rkey };

	check(!ibv_query_gid(qp->context, 1, 0, &own.gid));
	check(write(fd, &own, sizeof(own)) > 0 && read(fd, &peer, sizeof(peer)) == sizeof(peer));
	connect_qp(qp, &peer);
	meet(fd);
	if (initiator) {
		memset(mr->addr, 0x5a, BYTES);
		transfer(qp, mr, &peer, IBV_WR_RDMA_WRITE);
		memset(mr->addr, 0, BYTES);
		transfer(qp, mr, &peer, IBV_WR_RDMA_READ);
	}
	meet(fd);
}

/* With an argument, it then makes a mistake that a memory checker must still catch. */
static void run(int fd, int initiator, int overrun)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	volatile char *memory = calloc(1, BYTES);
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_qp *qp;

	check(memory && devices && *devices);
	context = ibv_open_device(*devices);
	check(context);
	pd = ibv_alloc_pd(context);
	attr.send_cq = attr.recv_cq = ibv_create_cq(context, 2, NULL, NULL, 0);
	check(pd && attr.send_cq);
	mr = ibv_reg_mr(pd, (void *)memory, BYTES, ACCESS);
	qp = ibv_create_qp(pd, &attr);
	check(mr && qp);

	take_part(qp, mr, fd, initiator);
	check(!ibv_destroy_qp(qp) && !ibv_dereg_mr(mr));
	for (int i = 0; i < BYTES + overrun; i++)
		check(memory[i] == 0x5a);
	check(!ibv_destroy_cq(attr.send_cq) && !ibv_dealloc_pd(pd) && !ibv_close_device(context));
	ibv_free_device_list(devices);
	free((void *)memory);
}

int main(int argc, char **argv __attribute__((unused)))
{
	int pair[2], status;
	pid_t child;

	check(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
	child = fork();
	check(child >= 0);
	close(pair[child == 0]);
	run(pair[child != 0], child != 0, child && argc > 1);
	if (child == 0)
		return 0;
	check(waitpid(child, &status, 0) == child && status == 0);
	puts("transferred");
	return 0;
}
