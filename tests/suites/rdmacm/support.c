#include "support.h"

#include "util/addr.h"

#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdlib.h>

#define PATIENCE_MS 30000

int pair_set_up(void **state)
{
	static struct pair pair;

	pair = (struct pair){ .client_channel = rdma_create_event_channel(),
			      .server_channel = rdma_create_event_channel() };
	*state = &pair;
	return pair.client_channel && pair.server_channel ? 0 : -1;
}

int pair_tear_down(void **state)
{
	struct pair *pair = *state;

	drop(&pair->client);
	drop(&pair->server);
	drop(&pair->listener);
	rdma_destroy_event_channel(pair->client_channel);
	rdma_destroy_event_channel(pair->server_channel);
	return 0;
}

bool is_verbena(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	bool ours = strcmp(ibv_get_device_name(devices[0]), "verbena0") == 0;

	ibv_free_device_list(devices);
	return ours;
}

void need_verbena(void)
{
	if (!is_verbena())
		skip();
}

bool is_infiniband(struct rdma_cm_id *id)
{
	struct ibv_port_attr port;

	assert_int_equal(ibv_query_port(id->verbs, id->port_num, &port), 0);
	return port.link_layer == IBV_LINK_LAYER_INFINIBAND;
}

union name name_of(const char *address, uint16_t port)
{
	union name name = { 0 };
	struct vb_addr addr;

	assert_true(vb_addr_parse(&addr, address));
	vb_addr_to_socket(&addr, port, 0, &name.storage);
	return name;
}

void assert_address(const struct sockaddr *name, const char *address)
{
	struct vb_addr_text text;
	struct vb_addr addr;

	assert_true(vb_addr_from_socket(&addr, NULL, name));
	text = vb_addr_format(&addr);
	assert_string_equal(text.text, address);
}

uint16_t port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	assert_return_code(rdma_create_id(channel, &id, NULL, space), errno);
	return id;
}

void add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = id->qp_type,
		.cap = { .max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = 1, .max_recv_sge = 1 },
	};

	assert_return_code(rdma_create_qp(id, NULL, &attr), errno);
}

void drop(struct rdma_cm_id **id)
{
	if (*id)
		rdma_destroy_ep(*id);
	*id = NULL;
}

int set_flag(struct rdma_cm_id *id, int option, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

int set_byte(struct rdma_cm_id *id, int option, uint8_t value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

struct ibv_qp_attr query_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(id->qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init), 0);
	return attr;
}

bool is_readable(struct rdma_event_channel *channel)
{
	return poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, 0) == 1;
}

static void await_fd(int fd)
{
	assert_int_equal(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, PATIENCE_MS), 1);
}

void await_readable(struct rdma_event_channel *channel)
{
	await_fd(channel->fd);
}

struct event expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	enum rdma_cm_event_type came;
	struct rdma_cm_event *event;
	struct event copy;

	await_readable(channel);
	assert_return_code(rdma_get_cm_event(channel, &event), errno);
	came = event->event;
	copy = (struct event){ event->id,	  event->listen_id, event->status,
			       event->param.conn, event->param.ud,  { 0 } };
	if (copy.conn.private_data_len)
		memcpy(copy.data, copy.conn.private_data, copy.conn.private_data_len);
	rdma_ack_cm_event(event);
	if (came != type)
		fail_msg("%s with status %d, not %s", rdma_event_str(came), copy.status,
			 rdma_event_str(type));
	return copy;
}

void pair_listen(struct pair *pair, enum rdma_port_space space, const char *address)
{
	pair->listener = new_id(pair->server_channel, space);
	assert_return_code(rdma_bind_addr(pair->listener, name_of(address, 0).any), errno);
	assert_return_code(rdma_listen(pair->listener, 2), errno);
}

void resolve(struct rdma_cm_id *id, const char *address, uint16_t port)
{
	assert_return_code(rdma_resolve_addr(id, NULL, name_of(address, port).any, 2000), errno);
	expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_return_code(rdma_resolve_route(id, 2000), errno);
	expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void pair_aim(struct pair *pair, const char *address)
{
	pair->client = new_id(pair->client_channel, pair->listener->ps);
	resolve(pair->client, address, port_of(pair->listener));
	add_qp(pair->client);
}

struct event pair_request(struct pair *pair, struct rdma_conn_param *param)
{
	struct event event;

	assert_return_code(rdma_connect(pair->client, param), errno);
	event = expect(pair->server_channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	pair->server = event.id;
	add_qp(pair->server);
	return event;
}

struct event pair_accept(struct pair *pair, struct rdma_conn_param *param)
{
	struct event event;

	assert_return_code(rdma_accept(pair->server, param), errno);
	event = expect(pair->client_channel, RDMA_CM_EVENT_ESTABLISHED);
	if (pair->server->qp_type != IBV_QPT_UD)
		assert_ptr_equal(expect(pair->server_channel, RDMA_CM_EVENT_ESTABLISHED).id,
				 pair->server);
	return event;
}

void pair_connect(struct pair *pair)
{
	pair_listen(pair, RDMA_PS_TCP, device_address);
	pair_aim(pair, device_address);
	pair_request(pair, NULL);
	pair_accept(pair, NULL);
}

static void await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count = 0;

	for (int waited = 0; !count && waited < PATIENCE_MS; waited++) {
		count = ibv_poll_cq(cq, 1, &wc);
		if (!count)
			poll(NULL, 0, 1);
	}
	assert_int_equal(count, 1);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
}

void pass_message(struct rdma_cm_id *from, struct rdma_cm_id *to, struct rdma_ud_param *ud)
{
	char out[] = "verbena", in[sizeof(struct ibv_grh) + sizeof(out)] = { 0 };
	struct ibv_mr *source = rdma_reg_msgs(from, out, sizeof(out));
	struct ibv_mr *sink = rdma_reg_msgs(to, in, sizeof(in));
	struct ibv_ah *ah = ud ? ibv_create_ah(from->pd, &ud->ah_attr) : NULL;

	assert_true(source && sink && (ah || !ud));
	assert_int_equal(rdma_post_recv(to, NULL, in, sizeof(in), sink), 0);
	assert_int_equal(
		ud ? rdma_post_ud_send(from, NULL, out, sizeof(out), source, IBV_SEND_SIGNALED, ah,
				       ud->qp_num)
		   : rdma_post_send(from, NULL, out, sizeof(out), source, IBV_SEND_SIGNALED),
		0);
	await_completion(from->send_cq);
	await_completion(to->recv_cq);
	assert_string_equal(in + (ud ? sizeof(struct ibv_grh) : 0), out);
	if (ah)
		ibv_destroy_ah(ah);
	rdma_dereg_mr(source);
	rdma_dereg_mr(sink);
}
