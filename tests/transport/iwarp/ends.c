#include "ends.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define PATIENCE_SECONDS 30

const char *device_address;

static struct sockaddr_in address_of(uint16_t port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET,
		.sin_port = htons(port),
		.sin_addr.s_addr = inet_addr(device_address),
	};
}

bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}

struct event expect_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *came;
	struct event event;
	const char *name;

	assert_true(is_readable(channel->fd, PATIENCE_SECONDS * 1000));
	assert_int_equal(rdma_get_cm_event(channel, &came), 0);
	event = (struct event){ .id = came->id, .status = came->status, .param = came->param.conn };
	if (event.param.private_data_len)
		memcpy(event.private_data, event.param.private_data, event.param.private_data_len);
	name = rdma_event_str(came->event);
	rdma_ack_cm_event(came);
	assert_string_equal(name, rdma_event_str(type));
	return event;
}

static struct rdma_cm_id *id_new(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	assert_non_null(channel);
	assert_int_equal(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), 0);
	return id;
}

void id_free(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	assert_int_equal(rdma_destroy_id(id), 0);
	rdma_destroy_event_channel(channel);
}

struct rdma_cm_id *listener_new(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET };
	struct rdma_cm_id *id = id_new();

	assert_int_equal(rdma_bind_addr(id, (struct sockaddr *)&any), 0);
	assert_int_equal(rdma_listen(id, 4), 0);
	return id;
}

uint16_t port_of(struct rdma_cm_id *listener)
{
	return ntohs(rdma_get_src_port(listener));
}

static struct end equip(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC,
		.cap = { END_DEPTH, END_DEPTH, 1, 1, 0 },
		.sq_sig_all = true,
	};
	struct end end = { .id = id, .memory = calloc(1, END_BYTES) };

	assert_int_equal(rdma_create_qp(id, NULL, &attr), 0);
	end.mr = ibv_reg_mr(id->pd, end.memory, END_BYTES,
			    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	assert_non_null(end.mr);
	return end;
}

struct end end_towards(uint16_t port)
{
	struct sockaddr_in address = address_of(port);
	struct rdma_cm_id *id = id_new();

	assert_int_equal(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000), 0);
	expect_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_int_equal(rdma_resolve_route(id, 1000), 0);
	expect_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return equip(id);
}

struct end end_from(struct rdma_cm_id *listener, struct event *request)
{
	struct event event = expect_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);

	if (request)
		*request = event;
	assert_int_equal(rdma_migrate_id(event.id, rdma_create_event_channel()), 0);
	return equip(event.id);
}

void end_accept(struct end end, struct rdma_conn_param param)
{
	assert_int_equal(rdma_accept(end.id, &param), 0);
	expect_event(end.id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

void end_free(struct end end)
{
	rdma_destroy_qp(end.id);
	assert_int_equal(ibv_dereg_mr(end.mr), 0);
	id_free(end.id);
	free(end.memory);
}

void join(struct rdma_cm_id *listener, struct end *client, struct end *server)
{
	struct rdma_conn_param param = { .retry_count = 7, .rnr_retry_count = 7 };

	*client = end_towards(port_of(listener));
	assert_int_equal(rdma_connect(client->id, &param), 0);
	*server = end_from(listener, NULL);
	end_accept(*server, param);
	expect_event(client->id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

void post_recv(struct end end, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)end.memory, length, end.mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	assert_int_equal(ibv_post_recv(end.id->qp, &wr, &bad), 0);
}

void post_send(struct end end, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)end.memory, length, end.mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = opcode }, *bad;

	assert_int_equal(ibv_post_send(end.id->qp, &wr, &bad), 0);
}

struct ibv_wc expect_wc(struct ibv_cq *cq, enum ibv_wc_status status)
{
	time_t deadline = time(NULL) + PATIENCE_SECONDS;
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) == 0) {
		assert_true(time(NULL) < deadline);
		usleep(50);
	}
	assert_int_equal(wc.status, status);
	return wc;
}

struct ibv_qp_attr attr_of(struct end end)
{
	int mask = IBV_QP_STATE | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(end.id->qp, &attr, mask, &init), 0);
	return attr;
}

int raw_connect(uint16_t port)
{
	struct sockaddr_in address = address_of(port);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	return fd;
}

int raw_listen(uint16_t *port)
{
	struct sockaddr_in address = address_of(0);
	socklen_t size = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	assert_int_equal(bind(fd, (struct sockaddr *)&address, size), 0);
	assert_int_equal(listen(fd, 1), 0);
	assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &size), 0);
	*port = ntohs(address.sin_port);
	return fd;
}

void raw_write(int fd, const char *bytes, size_t length)
{
	assert_int_equal(send(fd, bytes, length, MSG_NOSIGNAL), length);
}

void raw_expect(int fd, const char *bytes, size_t length)
{
	char came[256];

	assert_true(is_readable(fd, PATIENCE_SECONDS * 1000));
	assert_int_equal(recv(fd, came, length, MSG_WAITALL), length);
	assert_memory_equal(came, bytes, length);
}

void raw_expect_end(int fd)
{
	char byte;

	assert_true(is_readable(fd, PATIENCE_SECONDS * 1000));
	assert_true(recv(fd, &byte, 1, 0) <= 0);
	close(fd);
}
