/* The two kinds of end that tests of a whole device join: librdmacm's, and a bare TCP socket. */
#pragma once

#include <rdma/rdma_cma.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define END_BYTES (1 << 20)
#define END_DEPTH 128

/* The device's address, which the program is given. */
extern const char *device_address;

struct end {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	uint8_t *memory;
};

/* What came with an event, which has been acknowledged. */
struct event {
	struct rdma_cm_id *id;
	int status;
	struct rdma_conn_param param;
	char private_data[256];
};

struct event expect_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
bool is_readable(int fd, int milliseconds);

/* Each has a channel of its own. */
struct rdma_cm_id *listener_new(void);
uint16_t port_of(struct rdma_cm_id *listener);
void id_free(struct rdma_cm_id *id);

/* Has a QP and a route, and has yet to connect. */
struct end end_towards(uint16_t port);
/* Has a QP, and has yet to accept. `request` may be NULL. */
struct end end_from(struct rdma_cm_id *listener, struct event *request);
void end_accept(struct end end, struct rdma_conn_param param);
void end_free(struct end end);
void join(struct rdma_cm_id *listener, struct end *client, struct end *server);

void post_recv(struct end end, uint32_t length);
void post_send(struct end end, enum ibv_wr_opcode opcode, uint32_t length);
struct ibv_wc expect_wc(struct ibv_cq *cq, enum ibv_wc_status status);
struct ibv_qp_attr attr_of(struct end end);

int raw_connect(uint16_t port);
int raw_listen(uint16_t *port);
void raw_write(int fd, const char *bytes, size_t length);
void raw_expect(int fd, const char *bytes, size_t length);
/* Then closes it. */
void raw_expect_end(int fd);

#define RAW_WRITE(fd, text) raw_write(fd, text, sizeof(text) - 1)
#define RAW_EXPECT(fd, text) raw_expect(fd, text, sizeof(text) - 1)
