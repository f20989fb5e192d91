/* The lab's plain workloads: one verb, over and over, on a connection that librdmacm makes. */
#include "cli/lab/trial.h"
#include "cli/lab/workload.h"
#include "util/log.h"

#include <errno.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ACCESS                                                                                     \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC)

/* The server's private data. Both ends are on one machine, so byte order plays no part. */
struct offer {
	uint64_t addr;
	uint32_t rkey;
};

struct end {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	uint64_t *buffer;
	uint32_t size;
	enum ibv_wr_opcode opcode;
	struct offer remote;
	uint64_t posted, completed;
};

static int create_endpoint(struct rdma_cm_id **id, const struct vb_lab_site *site, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags | RAI_NUMERICHOST,
				       .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { .cap = { site->depth, 2 * site->depth, 1, 1, 0 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };
	struct rdma_addrinfo *info;
	char port[8];
	int err = 0;

	snprintf(port, sizeof(port), "%u", site->port);
	if (rdma_getaddrinfo(site->server, port, &hints, &info))
		return vb_fail(errno, "cannot resolve %s", site->server);
	if (rdma_create_ep(id, info, NULL, &attr))
		err = vb_fail(errno, "cannot make an endpoint for %s", site->server);
	rdma_freeaddrinfo(info);
	return err;
}

/* Each atomic in flight has a word of its own for its result. */
static int register_buffer(struct end *end, const struct vb_lab_site *site)
{
	size_t bytes = VB_MAX(site->size, VB_LAB_MAX_DEPTH * sizeof(uint64_t));

	end->size = site->size;
	end->buffer = calloc(1, bytes);
	end->mr = end->buffer ? ibv_reg_mr(end->id->pd, end->buffer, bytes, ACCESS) : NULL;
	return end->mr ? 0 : vb_fail(errno, "cannot register %zu bytes", bytes);
}

static struct rdma_conn_param connection_parameters(void)
{
	return (struct rdma_conn_param){ .responder_resources = VB_MAX_RD_ATOMIC,
					 .initiator_depth = VB_MAX_RD_ATOMIC,
					 .retry_count = 7,
					 .rnr_retry_count = 7 };
}

static int post_receive(struct end *end)
{
	return rdma_post_recv(end->id, NULL, end->buffer, end->size, end->mr);
}

static int serve(const struct vb_lab_workload *workload VB_UNUSED, const struct vb_lab_site *site)
{
	static struct end end;
	struct rdma_conn_param parameters = connection_parameters();
	struct rdma_cm_id *listener;
	struct ibv_wc wc;
	int err = create_endpoint(&listener, site, RAI_PASSIVE);

	if (err)
		return err;
	if (rdma_listen(listener, 1))
		return vb_fail(errno, "cannot listen on %s", site->server);
	vb_lab_ready();
	if (rdma_get_request(listener, &end.id))
		return vb_fail(errno, "cannot take a connection");
	err = register_buffer(&end, site);
	if (err)
		return err;
	for (uint32_t i = 0; i < 2 * site->depth && !err; i++)
		err = post_receive(&end);

	end.remote = (struct offer){ (uintptr_t)end.buffer, end.mr->rkey };
	parameters.private_data = &end.remote;
	parameters.private_data_len = sizeof(end.remote);
	if (err || rdma_accept(end.id, &parameters))
		return vb_fail(errno, "cannot accept the connection");
	while (rdma_get_recv_comp(end.id, &wc) == 1 && wc.status == IBV_WC_SUCCESS)
		post_receive(&end);
	return 0;
}

static void close_client(void *client)
{
	struct end *end = client;

	if (end->mr)
		ibv_dereg_mr(end->mr);
	if (end->id)
		rdma_destroy_ep(end->id);
	free(end->buffer);
	free(end);
}

static int open_client(const struct vb_lab_workload *workload, const struct vb_lab_site *site,
		       void **client)
{
	struct rdma_conn_param parameters = connection_parameters();
	struct end *end = calloc(1, sizeof(*end));
	int err;

	if (!end)
		return vb_fail(errno, "cannot start the client");
	end->opcode = workload->opcode;
	err = create_endpoint(&end->id, site, 0);
	if (!err)
		err = register_buffer(end, site);
	if (!err && rdma_connect(end->id, &parameters))
		err = vb_fail(errno, "cannot connect to %s", site->server);
	if (err) {
		close_client(end);
		return err;
	}
	memcpy(&end->remote, end->id->event->param.conn.private_data, sizeof(end->remote));
	*client = end;
	return 0;
}

static int submit(void *client)
{
	struct end *end = client;
	struct ibv_sge sge = { (uintptr_t)end->buffer, end->size, end->mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = end->opcode }, *bad;
	int err;

	if (end->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		sge.addr = (uintptr_t)&end->buffer[end->posted % VB_LAB_MAX_DEPTH];
		wr.wr.atomic.remote_addr = end->remote.addr;
		wr.wr.atomic.rkey = end->remote.rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = end->remote.addr;
		wr.wr.rdma.rkey = end->remote.rkey;
	}
	end->posted++;
	err = ibv_post_send(end->id->qp, &wr, &bad);
	return err ? vb_fail(err, "cannot post an operation") : 0;
}

/* Returns false at the deadline. */
static bool await_event(struct end *end, vb_time deadline)
{
	struct pollfd channel = { .fd = end->id->send_cq_channel->fd, .events = POLLIN };
	vb_time left = VB_MAX(deadline - vb_now(), 0);
	struct timespec timeout = { left / VB_SECOND, left % VB_SECOND };
	struct ibv_cq *cq;
	void *context;

	if (ppoll(&channel, 1, deadline == VB_NEVER ? NULL : &timeout, NULL) <= 0 ||
	    ibv_get_cq_event(end->id->send_cq_channel, &cq, &context))
		return false;
	ibv_ack_cq_events(cq, 1);
	return true;
}

static int reap(void *client, vb_time deadline)
{
	struct end *end = client;
	struct ibv_cq *cq = end->id->send_cq;
	struct ibv_wc wc;
	int found;

	while (ibv_req_notify_cq(cq, 0), (found = ibv_poll_cq(cq, 1, &wc)) == 0) {
		if (!await_event(end, deadline))
			return 0;
	}
	if (found < 0 || wc.status != IBV_WC_SUCCESS)
		return -EIO;
	if (end->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD &&
	    end->buffer[end->completed % VB_LAB_MAX_DEPTH] != end->completed)
		return vb_fail(EPROTO, "an atomic was not applied exactly once");
	end->completed++;
	return 1;
}

#define VERB_WORKLOAD(verb, what, wr_opcode)                                                       \
	static struct vb_lab_workload verb##_workload = { .name = #verb,                           \
							  .summary = what,                         \
							  .opcode = wr_opcode,                     \
							  .serve = serve,                          \
							  .open = open_client,                     \
							  .submit = submit,                        \
							  .reap = reap,                            \
							  .close = close_client };                 \
	VB_LAB_WORKLOAD(verb##_workload)

VERB_WORKLOAD(write, "RDMA WRITE", IBV_WR_RDMA_WRITE)
VERB_WORKLOAD(send, "SEND", IBV_WR_SEND)
VERB_WORKLOAD(read, "RDMA READ", IBV_WR_RDMA_READ)
VERB_WORKLOAD(atomic, "fetch-and-add", IBV_WR_ATOMIC_FETCH_AND_ADD)
