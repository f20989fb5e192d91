/* Connecting two ends through librdmacm, which is the only way on iWARP. */
#include "suite.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

static int await_cm_event(struct end *end, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	bool expected;

	if (!is_readable(end->cm->fd, PATIENCE_MS) || rdma_get_cm_event(end->cm, &event))
		return ETIMEDOUT;
	expected = event->event == type;
	if (!expected)
		fprintf(stderr, "%s (status %d) came instead of %s\n", rdma_event_str(event->event),
			event->status, rdma_event_str(type));
	end->id = event->id;
	rdma_ack_cm_event(event);
	return expected ? 0 : EPROTO;
}

/* Does what rdma_create_qp would, with the QP that the end already has. */
static int adopt_qp(struct end *end, struct rdma_conn_param *param)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	int mask;

	*param = (struct rdma_conn_param){
		.responder_resources = end->spec.rd_atomic,
		.initiator_depth = end->spec.rd_atomic,
		.retry_count = end->spec.retry_cnt,
		.rnr_retry_count = end->spec.rnr_retry,
	};
	if (rdma_init_qp_attr(end->id, &attr, &mask))
		return errno;
	end->id->qp = end->qp;
	return ibv_modify_qp(end->qp, &attr, mask);
}

static int do_listen(void *object, void *args)
{
	struct end *end = object;
	struct sockaddr_in *address = args;
	const char *host = getenv("VB_ADDRESS");

	address->sin_family = AF_INET;
	inet_pton(AF_INET, host ? host : "127.0.0.1", &address->sin_addr);
	end->cm = rdma_create_event_channel();
	if (!end->cm || rdma_create_id(end->cm, &end->listener, NULL, RDMA_PS_TCP) ||
	    rdma_bind_addr(end->listener, args) || rdma_listen(end->listener, 1))
		return errno;
	address->sin_port = rdma_get_src_port(end->listener);
	return 0;
}

static int do_connect(void *object, void *args)
{
	struct end *end = object;
	struct rdma_conn_param param;

	end->cm = rdma_create_event_channel();
	return !end->cm || rdma_create_id(end->cm, &end->id, NULL, RDMA_PS_TCP) ||
	       rdma_resolve_addr(end->id, NULL, args, PATIENCE_MS) ||
	       await_cm_event(end, RDMA_CM_EVENT_ADDR_RESOLVED) ||
	       rdma_resolve_route(end->id, PATIENCE_MS) ||
	       await_cm_event(end, RDMA_CM_EVENT_ROUTE_RESOLVED) || adopt_qp(end, &param) ||
	       rdma_connect(end->id, &param);
}

static int do_accept(void *object, void *args)
{
	struct end *end = object;
	struct rdma_conn_param param;

	(void)args;
	return await_cm_event(end, RDMA_CM_EVENT_CONNECT_REQUEST) || adopt_qp(end, &param) ||
	       rdma_accept(end->id, &param);
}

static int do_await_established(void *object, void *args)
{
	(void)args;
	return await_cm_event(object, RDMA_CM_EVENT_ESTABLISHED);
}

void connect_by_cm(struct end *active, struct end *passive)
{
	struct sockaddr_in address = { 0 };

	assert_ok(on_node(passive, do_listen, &address));
	assert_ok(on_node(active, do_connect, &address));
	assert_ok(end_call(passive, do_accept, NULL, 0));
	assert_ok(end_call(active, do_await_established, NULL, 0));
	assert_ok(end_call(passive, do_await_established, NULL, 0));
}

void close_cm(struct end *end)
{
	if (end->id) {
		end->id->qp = NULL;
		rdma_destroy_id(end->id);
	}
	if (end->listener)
		rdma_destroy_id(end->listener);
	if (end->cm)
		rdma_destroy_event_channel(end->cm);
}
