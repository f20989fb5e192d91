/*
 * FLUSH and ATOMIC WRITE between two programs, on any device.
 *
 *   flush serve ADDRESS PORT [FILE]      lends FILE, or else memory that cannot persist
 *   flush delegate ADDRESS PORT FILE     the same, but another process registers the memory
 *   flush use ADDRESS PORT [FILE]        with FILE, also asks the kernel whether it was synced
 */
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#ifdef OLD_HEADERS
/* What rdma-core 45 added. The two functions follow those that older headers know. */
enum {
	IBV_ACCESS_FLUSH_GLOBAL = 1 << 8,
	IBV_ACCESS_FLUSH_PERSISTENT = 1 << 9,
	QP_EX_WITH_FLUSH_AND_ATOMIC_WRITE = 3 << 11,
	IBV_FLUSH_GLOBAL = 1,
	IBV_FLUSH_PERSISTENT = 2,
	IBV_FLUSH_RANGE = 0,
	IBV_FLUSH_MR = 1,
	IBV_WC_FLUSH = 8,
	WC_ATOMIC_WRITE = 9,
};

struct additions {
	void (*atomic_write)(struct ibv_qp_ex *, uint32_t, uint64_t, const void *);
	void (*flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);
};
#define ADDITIONS(qp) ((struct additions *)(&(qp)->wr_abort + 1))
#define ibv_wr_atomic_write(qp, ...) ADDITIONS(qp)->atomic_write(qp, __VA_ARGS__)
#define ibv_wr_flush(qp, ...) ADDITIONS(qp)->flush(qp, __VA_ARGS__)
#else
enum {
	QP_EX_WITH_FLUSH_AND_ATOMIC_WRITE = IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE,
	WC_ATOMIC_WRITE = IBV_WC_ATOMIC_WRITE,
};
#endif

#define SIZE ((size_t)256 * 1024)
#define CHECK(condition) check(condition, #condition, __LINE__)

static const uint64_t commit_record = 0x1122334455667788;

/* The server's private data. Both ends are of one byte order. */
struct offer {
	uint64_t addr;
	uint32_t rkey, unflushable_rkey;
	uint32_t persistent;
};

struct client {
	struct rdma_cm_id *id;
	struct ibv_qp_ex *qp;
	struct ibv_mr *mr;
	struct offer offer;
	const char *file;
};

static void check(bool condition, const char *text, int line)
{
	if (condition)
		return;
	fprintf(stderr, "flush.c:%d: not so: %s (%m)\n", line, text);
	exit(1);
}

static uint8_t *map(const char *file)
{
	int fd = file ? open(file, O_RDWR) : -1;
	void *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE,
			    file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);

	CHECK(memory != MAP_FAILED);
	if (file)
		close(fd);
	return memory;
}

static bool holds_all(const uint8_t *memory)
{
	for (size_t i = sizeof(commit_record); i < SIZE; i++)
		if (memory[i] != i % 251)
			return false;
	return memcmp(memory, &commit_record, sizeof(commit_record)) == 0;
}

/* Whether the kernel holds changes to the file that have not reached its disk. */
static bool is_dirty(const char *file)
{
	volatile uint8_t *memory = map(file);
	FILE *smaps = fopen("/proc/self/smaps", "r");
	bool ours = false, dirty = false;
	char line[512], *end;

	CHECK(smaps);
	for (size_t i = 0; i < SIZE; i += 4096)
		(void)memory[i];
	while (fgets(line, sizeof(line), smaps)) {
		uintptr_t start = strtoull(line, &end, 16);

		if (*end == '-')
			ours = start == (uintptr_t)memory;
		else if (ours && strstr(line, "_Dirty:"))
			dirty |= strtol(strchr(line, ':') + 1, NULL, 10) > 0;
	}
	fclose(smaps);
	munmap((void *)memory, SIZE);
	return dirty;
}

static struct rdma_cm_id *open_endpoint(const char *address, const char *port, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *found;
	struct rdma_cm_id *id;

	CHECK(rdma_getaddrinfo(address, port, &hints, &found) == 0);
	CHECK(rdma_create_ep(&id, found, NULL, NULL) == 0);
	rdma_freeaddrinfo(found);
	return id;
}

static void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr_ex attr = {
		.cap = { 4, 1, 1, 1, 8 },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
				  QP_EX_WITH_FLUSH_AND_ATOMIC_WRITE,
	};

	CHECK(rdma_create_qp_ex(id, &attr) == 0);
}

static struct ibv_mr *register_memory(struct ibv_pd *pd, void *memory, unsigned access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, SIZE, IBV_ACCESS_LOCAL_WRITE | access);

	CHECK(mr);
	return mr;
}

static void register_offer(struct ibv_pd *pd, uint8_t *memory, struct offer *offer)
{
	unsigned access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

	offer->unflushable_rkey = register_memory(pd, memory, access)->rkey;
	access |= IBV_ACCESS_FLUSH_GLOBAL | (offer->persistent ? IBV_ACCESS_FLUSH_PERSISTENT : 0);
	offer->rkey = register_memory(pd, memory, access)->rkey;
}

/* The child imports the PD, and stays until its parent has gone. */
static void register_in_child(struct ibv_pd *pd, uint8_t *memory, struct offer *offer)
{
	int ends[2];

	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
	if (fork() == 0) {
		struct ibv_context *context = ibv_import_device(dup(pd->context->cmd_fd));

		close(ends[0]);
		pd = context ? ibv_import_pd(context, pd->handle) : NULL;
		CHECK(pd);
		register_offer(pd, memory, offer);
		CHECK(write(ends[1], offer, sizeof(*offer)) == sizeof(*offer));
		_exit(read(ends[1], offer, 1) != 0);
	}
	close(ends[1]);
	CHECK(read(ends[0], offer, sizeof(*offer)) == sizeof(*offer));
}

static void serve(const char *address, const char *port, const char *file, bool delegates)
{
	struct rdma_cm_id *listener = open_endpoint(address, port, RAI_PASSIVE), *id;
	uint8_t *memory = map(file);
	struct offer offer = { .addr = (uintptr_t)memory, .persistent = file != NULL };
	struct rdma_conn_param param = { &offer, sizeof(offer), .responder_resources = 1 };
	struct rdma_cm_event *event;

	CHECK(rdma_listen(listener, 1) == 0);
	fputs("listening\n", stderr);
	CHECK(rdma_get_request(listener, &id) == 0);
	create_qp(id);
	(delegates ? register_in_child : register_offer)(id->pd, memory, &offer);
	CHECK(rdma_accept(id, &param) == 0);
	CHECK(rdma_get_cm_event(id->channel, &event) == 0);
	CHECK(event->event == RDMA_CM_EVENT_DISCONNECTED);
	CHECK(holds_all(memory));
}

static void start(struct client *client)
{
	ibv_wr_start(client->qp);
	client->qp->wr_flags = IBV_SEND_SIGNALED;
}

static struct ibv_wc complete(struct client *client)
{
	struct ibv_wc wc;

	CHECK(ibv_wr_complete(client->qp) == 0);
	while (ibv_poll_cq(client->id->send_cq, 1, &wc) == 0)
		usleep(100);
	return wc;
}

static void succeed(struct client *client, unsigned opcode)
{
	struct ibv_wc wc = complete(client);

	if (wc.status != IBV_WC_SUCCESS)
		fprintf(stderr, "opcode %u: %s\n", opcode, ibv_wc_status_str(wc.status));
	CHECK(wc.status == IBV_WC_SUCCESS && wc.opcode == opcode);
}

static void transfer(struct client *client, enum ibv_wc_opcode opcode)
{
	start(client);
	if (opcode == IBV_WC_RDMA_WRITE)
		ibv_wr_rdma_write(client->qp, client->offer.rkey, client->offer.addr);
	else
		ibv_wr_rdma_read(client->qp, client->offer.rkey, client->offer.addr);
	ibv_wr_set_sge(client->qp, client->mr->lkey, (uintptr_t)client->mr->addr, SIZE);
	succeed(client, opcode);
}

static void flush(struct client *client, uint8_t type, uint8_t level, size_t skip)
{
	start(client);
	ibv_wr_flush(client->qp, client->offer.rkey, client->offer.addr + skip, SIZE - skip, type,
		     level);
	succeed(client, IBV_WC_FLUSH);
}

/* The range of a FLUSH of the whole region misses the change, and must not matter. */
static void make_last(struct client *client, uint8_t level)
{
	size_t skip = level == IBV_FLUSH_MR ? SIZE - 8 : 0;

	flush(client, IBV_FLUSH_GLOBAL, level, skip);
	CHECK(!client->file || is_dirty(client->file));
	if (client->offer.persistent)
		flush(client, IBV_FLUSH_PERSISTENT, level, skip);
	CHECK(!client->file || !is_dirty(client->file));
}

static void use(const char *address, const char *port, const char *file)
{
	struct client client = { .id = open_endpoint(address, port, 0), .file = file };
	struct rdma_conn_param param = { .initiator_depth = 1, .retry_count = 7 };
	uint8_t *memory = map(NULL);

	create_qp(client.id);
	client.qp = ibv_qp_to_qp_ex(client.id->qp);
	client.mr = register_memory(client.id->pd, memory, 0);
	CHECK(rdma_connect(client.id, &param) == 0);
	memcpy(&client.offer, client.id->event->param.conn.private_data, sizeof(client.offer));

	for (size_t i = 0; i < SIZE; i++)
		memory[i] = i % 251;
	transfer(&client, IBV_WC_RDMA_WRITE);
	make_last(&client, IBV_FLUSH_RANGE);

	start(&client);
	ibv_wr_atomic_write(client.qp, client.offer.rkey, client.offer.addr, &commit_record);
	succeed(&client, WC_ATOMIC_WRITE);
	make_last(&client, IBV_FLUSH_MR);

	memset(memory, 0, SIZE);
	transfer(&client, IBV_WC_RDMA_READ);
	CHECK(holds_all(memory));

	start(&client);
	ibv_wr_flush(client.qp, client.offer.unflushable_rkey, client.offer.addr, 8,
		     IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
	CHECK(complete(&client).status == IBV_WC_REM_ACCESS_ERR);
	CHECK(rdma_disconnect(client.id) == 0);
}

int main(int argc, char **argv)
{
	CHECK(argc == 4 || argc == 5);
	alarm(60);
	if (strcmp(argv[1], "use") == 0)
		use(argv[2], argv[3], argv[4]);
	else
		serve(argv[2], argv[3], argv[4], strcmp(argv[1], "delegate") == 0);
	return 0;
}
