/*
 * An end is a QP with all that it needs, on any node. Its pointers belong to that node. The
 * functions here work on an end wherever it is, and fail the test if the device misbehaves.
 */
#pragma once

#include "node.h"

#define BUFFER_BYTES ((1 << 20) + (1 << 16))
#define GRH_BYTES 40
#define SGES 4
#define QKEY 0x1234abcd
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS)

struct spec {
	enum ibv_qp_type type;
	struct ibv_qp_cap cap;
	int cq_size;
	uint32_t srq_size; /* 0 for none */
	bool signal_all, with_channel;
	bool extended; /* post with ibv_wr_*, and poll with ibv_start_poll */
	bool stamped;
	uint32_t pd_handle; /* to import, instead of allocating a PD */
	enum ibv_mtu mtu;
	uint32_t psn;
	unsigned qp_rights;
	uint8_t timeout, retry_cnt, rnr_retry, min_rnr_timer, rd_atomic;
};

struct address {
	union ibv_gid gid;
	uint16_t lid;
	uint32_t qpn;
	uint64_t buffer;
	uint32_t key;
};

struct end {
	int node;
	bool borrows; /* all but the QP and the address handle belong to another end */
	struct spec spec;
	struct address self, peer;
	uint32_t lkey;
	uint8_t *buffer; /* page-aligned anonymous memory, all zero at first */
	struct ibv_pd *pd, *other_pd;
	struct ibv_mr *mr, *extra_mr;
	struct ibv_mw *mw;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	struct rdma_event_channel *cm;
	struct rdma_cm_id *listener, *id;
};

/* Runs `int function(void *end, void *args)` on the end's node. */
#define on_node(end, function, args) end_call(end, function, args, sizeof(*(args)))
int end_call(struct end *end, node_function *function, void *args, size_t size);

/* What the next end is made with. Each test starts with the defaults. */
extern struct spec spec;
/* Set by open_pair: in this process, and in node 1. On iWARP `here` must send first. */
extern struct end *here, *there;

/* The QP is in RESET. Ends are closed after the test. */
struct end *open_end(int node);
struct end *open_sibling(const struct end *of);
void connect_ends(struct end *active, struct end *passive);
void open_pair(void);
void close_end(struct end *end);
bool close_all_ends(void);

/* State */

/* What takes the QP to `state` from the one before. Returns the mask. */
int transition(const struct end *end, enum ibv_qp_state state, struct ibv_qp_attr *attr);
void advance(struct end *end, enum ibv_qp_state from, enum ibv_qp_state to);
int modify(struct end *end, struct ibv_qp_attr attr, int mask);
void set_state(struct end *end, enum ibv_qp_state state);
struct ibv_qp_attr query(struct end *end);
void await_state(struct end *end, enum ibv_qp_state state);
struct ibv_ah_attr path_to(const struct address *address);
void make_address_handle(struct end *end);
void connect_by_cm(struct end *active, struct end *passive);
void close_cm(struct end *end);

/* Memory */

struct region {
	uint32_t offset, length;
	unsigned rights;
	bool other_pd;
	uint64_t iova; /* 0 for the address itself */
	uint32_t lkey, rkey;
};

/* Makes the end's `extra_mr` over a part of its buffer, and fills in the keys. */
struct region add_region(struct end *end, struct region region);
int drop_region(struct end *end);

/* Each seed names an endless pattern without a zero byte; seed 0 is all zeroes. */
uint8_t pattern(unsigned seed, size_t index);
void fill(struct end *end, uint32_t offset, uint32_t length, unsigned seed);
/* The range holds the pattern from index `from` on. */
void expect_part(struct end *end, uint32_t offset, uint32_t length, unsigned seed, uint32_t from);
void expect_bytes(struct end *end, uint32_t offset, uint32_t length, unsigned seed);
/* As expect_bytes, once the last byte has come. */
void await_bytes(struct end *end, uint32_t offset, uint32_t length, unsigned seed);
void expect_untouched(struct end *end);
void peek(struct end *end, uint32_t offset, void *data, uint32_t length);
uint64_t word_at(struct end *end, uint32_t offset);

/* Work */

struct work {
	struct ibv_send_wr wr;
	struct ibv_sge sge[SGES];
};

struct receive {
	uint64_t id;
	int count;
	struct ibv_sge sge[SGES];
};

struct ibv_sge sge_at(const struct end *end, uint32_t offset, uint32_t length);
/* A signalled request with wr_id 1, between the starts of the two buffers. */
struct work work_for(const struct end *end, enum ibv_wr_opcode opcode, uint32_t length);
int try_post(struct end *end, struct work work);
void post(struct end *end, struct work work);
/* Posts, and expects success. */
struct ibv_wc perform(struct end *end, struct work work);
int try_receive(struct end *end, struct receive receive);
void post_receive(struct end *end, uint64_t id, uint32_t offset, uint32_t length);
/* For code that runs on the end's own node. They return 0 or an errno. */
int post_directly(struct end *end, struct work *work);
int receive_directly(struct end *end, struct receive *receive);
int wait_directly(struct end *end, struct ibv_wc *wc, int milliseconds);

struct ibv_wc next_completion(struct end *end);
struct ibv_wc expect_completion(struct end *end, uint64_t id, enum ibv_wc_status status);
void expect_no_completion(struct end *end);
/* A SEND from `from` arrives at `to`. */
void expect_working(struct end *from, struct end *to);

/* Events */

/* Waits for that event on the end's QP, CQ or SRQ, passing over others. */
void expect_event(struct end *end, enum ibv_event_type type);
void expect_no_event(struct end *end, enum ibv_event_type type);
