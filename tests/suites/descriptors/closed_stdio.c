/*
 * closed_stdio steps: closes 0, 1 and 2 before each verb, and checks that nothing which could be
 * written to has taken their place. The exit status is the line of the check that failed.
 *
 * closed_stdio file PATH: opens PATH, which gets a closed number, and then lists the devices.
 */
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void close_all_three(void)
{
	for (int fd = 0; fd <= 2; fd++)
		close(fd);
}

static bool none_is_usable(void)
{
	for (int fd = 0; fd <= 2; fd++) {
		int flags = fcntl(fd, F_GETFL);

		/* The worker thread may be reading a file of /proc just now. */
		if (flags >= 0 && (flags & O_ACCMODE) != O_RDONLY)
			return false;
	}
	return true;
}

#define step(condition)                                                                            \
	do {                                                                                       \
		close_all_three();                                                                 \
		if (!(condition) || !none_is_usable())                                             \
			_exit(__LINE__);                                                           \
	} while (0)

static bool connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 },
	};

	if (ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid) ||
	    ibv_modify_qp(qp, &attr,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS))
		return false;
	attr.qp_state = IBV_QPS_RTR;
	return !ibv_modify_qp(qp, &attr,
			      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				      IBV_QP_MIN_RNR_TIMER);
}

static int take_steps(void)
{
	static char memory[1 << 20];
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 0 } };
	struct rdma_event_channel *events;
	struct ibv_comp_channel *channel;
	struct ibv_context *context;
	struct ibv_device **devices;
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_qp *qp;

	step((devices = ibv_get_device_list(NULL)) && devices[0]);
	step((context = ibv_open_device(devices[0])));
	step((pd = ibv_alloc_pd(context)));
	step(ibv_reg_mr(pd, memory, sizeof(memory),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	step((channel = ibv_create_comp_channel(context)));
	step((attr.send_cq = attr.recv_cq = ibv_create_cq(context, 8, NULL, channel, 0)));
	step((qp = ibv_create_qp(pd, &attr)));
	step(connect_to_itself(qp));
	step((events = rdma_create_event_channel()));
	step(rdma_create_id(events, &id, NULL, RDMA_PS_TCP) == 0);
	/* Had any of these been among the three, it would be closed by now. */
	step(rdma_destroy_id(id) == 0 && ibv_destroy_qp(qp) == 0);
	return 0;
}

int main(int argc, char **argv)
{
	if (argc == 2)
		return take_steps();
	if (argc != 3 || open(argv[2], O_RDWR) != STDERR_FILENO)
		return 1;
	return ibv_get_device_list(NULL) ? 2 : 0;
}
