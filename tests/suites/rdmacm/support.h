/* What the tests of librdmacm's behaviour share. Every helper asserts that it succeeds. */
#pragma once

#include "cm/check.h"
#include "util/base.h"

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#define assert_fails(call, expected)                                                               \
	do {                                                                                       \
		assert_int_equal(call, -1);                                                        \
		assert_int_equal(errno, expected);                                                 \
	} while (0)

/* InfiniBand's reasons, which are the status of RDMA_CM_EVENT_REJECTED. */
#define NO_SUCH_SERVICE 8
#define CONSUMER_REJECT 28

struct suite {
	const struct CMUnitTest *tests;
	size_t count;
};
extern const struct suite addresses, channels, connections, datagrams, processes;

/* The other process of some tests: connects, and waits to be killed. */
int run_as_client(uint16_t port);

/* An IPv4 address of the device. */
extern const char *device_address;

/* Two channels, and the ids of one connection between them. Any id may be NULL. */
struct pair {
	struct rdma_event_channel *client_channel, *server_channel;
	struct rdma_cm_id *listener, *client, *server;
};

int pair_set_up(void **state);
int pair_tear_down(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, pair_set_up, pair_tear_down)

/* Skips a test of what Verbena does beyond Linux, when the suite runs on Linux's own device. */
void need_verbena(void);
bool is_verbena(void);
bool is_infiniband(struct rdma_cm_id *id);

/* For use within one expression. */
union name {
	struct sockaddr any[1];
	struct sockaddr_storage storage;
};
union name name_of(const char *address, uint16_t port);
void assert_address(const struct sockaddr *name, const char *address);
uint16_t port_of(struct rdma_cm_id *id);

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space);
void add_qp(struct rdma_cm_id *id);
/* Destroys the id and its QP, and forgets it. */
void drop(struct rdma_cm_id **id);
int set_flag(struct rdma_cm_id *id, int option, int value);
int set_byte(struct rdma_cm_id *id, int option, uint8_t value);
struct ibv_qp_attr query_qp(struct rdma_cm_id *id);

/* A copy of an event that has been acknowledged. */
struct event {
	struct rdma_cm_id *id, *listen_id;
	int status;
	struct rdma_conn_param conn;
	struct rdma_ud_param ud;
	uint8_t data[256];
};
struct event expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
bool is_readable(struct rdma_event_channel *channel);
void await_readable(struct rdma_event_channel *channel);

/* The steps of connecting. */
void pair_listen(struct pair *pair, enum rdma_port_space space, const char *address);
void resolve(struct rdma_cm_id *id, const char *address, uint16_t port);
/* Makes `pair->client`, with a route and a QP. */
void pair_aim(struct pair *pair, const char *address);
/* `param` may be NULL. Makes `pair->server`, with a QP. */
struct event pair_request(struct pair *pair, struct rdma_conn_param *param);
/* Returns the client's event. */
struct event pair_accept(struct pair *pair, struct rdma_conn_param *param);
/* All of the above, at the device's address. */
void pair_connect(struct pair *pair);

/* Sends a message, by `ud` unless that is NULL, and checks that it arrives. */
void pass_message(struct rdma_cm_id *from, struct rdma_cm_id *to, struct rdma_ud_param *ud);
