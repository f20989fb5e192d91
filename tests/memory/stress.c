/*
 * Threads do everything to their buffers that a program may, while a peer writes to them and reads
 * them back. Each buffer has a model of what every byte must be. VB_SEED chooses the steps, though
 * not how the threads interleave; VB_SECONDS is how long it runs.
 */
#include "pages.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define THREADS 3
#define BUFFERS 4
#define MOST_BYTES ((size_t)768 << 10)
#define EPOCH_MS 700
#define FILE_SEED 9

static unsigned seed;

#define check(condition)                                                                           \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "seed %u, line %d: %s (%m)\n", seed, __LINE__,             \
				#condition);                                                       \
			abort();                                                                   \
		}                                                                                  \
	} while (0)

/* The peer writes a range so many times, with patterns that count down to `last_seed`. */
struct order {
	atomic_uint rounds;
	uint32_t rkey, length, last_seed;
	uint64_t addr;
};

struct board {
	atomic_bool closed;
	struct order orders[THREADS];
};

enum buffer_kind {
	BY_MMAP,
	BY_MALLOC,
	BY_MEMFD
};

struct stress_buffer {
	enum buffer_kind kind;
	uint8_t *bytes, *model;
	size_t length;
	struct ibv_mr *mr;
	int fd;
};

struct actor {
	pthread_t thread;
	unsigned random;
	struct order *order;
	struct stress_buffer buffers[BUFFERS], *ordered;
	unsigned long steps;
};

static int direct_file;
static int64_t epoch_end;

static bool transfer(struct end *end, struct work *work, enum ibv_wr_opcode opcode)
{
	struct ibv_wc wc;

	work->wr.opcode = opcode;
	return !post_directly(end, work) && !wait_directly(end, &wc, PATIENCE_MS) && !wc.status;
}

static bool serve_round(struct end *end, struct work *work, struct order *order)
{
	unsigned round_seed = order->last_seed + order->rounds - 1;

	work->sge[0].length = order->length;
	work->wr.wr.rdma.rkey = order->rkey;
	work->wr.wr.rdma.remote_addr = order->addr;
	paint(end->buffer, order->length, round_seed);
	if (!transfer(end, work, IBV_WR_RDMA_WRITE))
		return false;
	memset(end->buffer, 0, order->length);
	if (!transfer(end, work, IBV_WR_RDMA_READ) ||
	    !is_painted(end->buffer, order->length, round_seed))
		return false;
	order->rounds--;
	return true;
}

struct serving {
	struct work work;
	char board[64];
};

static int do_serve(void *end, void *args)
{
	struct serving *serving = args;
	int fd = open(serving->board, O_RDWR | O_CLOEXEC);
	struct board *board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	check(board != MAP_FAILED);
	while (!board->closed) {
		bool idle = true;

		for (struct order *order = board->orders; order < board->orders + THREADS;
		     order++) {
			idle &= !order->rounds;
			check(!order->rounds || serve_round(end, &serving->work, order));
		}
		if (idle)
			usleep(50);
	}
	return munmap(board, sizeof(*board)) || close(fd);
}

static size_t below(struct actor *actor, size_t limit)
{
	return (size_t)rand_r(&actor->random) % limit;
}

/* Small as often as large. */
static size_t some_length(struct actor *actor, size_t most)
{
	size_t scale = most >> below(actor, 12);

	return 1 + below(actor, scale ? scale : 1);
}

static size_t whole_pages(size_t length)
{
	return (length + PAGE - 1) & ~(PAGE - 1);
}

static void await_order(struct actor *actor)
{
	for (int64_t deadline = now_ms() + PATIENCE_MS; actor->order->rounds; usleep(50))
		check(now_ms() < deadline);
	actor->ordered = NULL;
}

static void verify(const struct stress_buffer *buffer)
{
	check(!buffer->bytes || memcmp(buffer->bytes, buffer->model, buffer->length) == 0);
}

static void deregister(struct stress_buffer *buffer)
{
	check(!buffer->mr || ibv_dereg_mr(buffer->mr) == 0);
	buffer->mr = NULL;
}

static void create(struct actor *actor, struct stress_buffer *buffer)
{
	static const enum buffer_kind kinds[] = { BY_MMAP, BY_MMAP, BY_MALLOC, BY_MALLOC,
						  BY_MEMFD };

	buffer->kind = kinds[below(actor, COUNT(kinds))];
	buffer->length = some_length(actor, MOST_BYTES);
	buffer->fd = buffer->kind == BY_MEMFD ? memfd_create("stress", MFD_CLOEXEC) : -1;
	if (buffer->kind == BY_MALLOC) {
		buffer->bytes = calloc(1, buffer->length);
	} else {
		buffer->length = whole_pages(buffer->length);
		check(buffer->fd < 0 || ftruncate(buffer->fd, (off_t)buffer->length) == 0);
		buffer->bytes = mmap(NULL, buffer->length, PROT_READ | PROT_WRITE,
				     buffer->fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED,
				     buffer->fd, 0);
	}
	buffer->model = calloc(1, MOST_BYTES);
	check(buffer->bytes && buffer->bytes != MAP_FAILED && buffer->model);
}

/* As often as not, the region outlives its memory. */
static void destroy(struct actor *actor, struct stress_buffer *buffer)
{
	if (below(actor, 2))
		deregister(buffer);
	verify(buffer);
	if (buffer->kind == BY_MALLOC)
		free(buffer->bytes);
	else
		check(munmap(buffer->bytes, buffer->length) == 0);
	deregister(buffer);
	if (buffer->fd >= 0)
		close(buffer->fd);
	free(buffer->model);
	buffer->bytes = NULL;
}

static void order_traffic(struct actor *actor, struct stress_buffer *buffer)
{
	struct order *order = actor->order;
	size_t offset = below(actor, buffer->length);

	await_order(actor);
	if (!buffer->mr)
		buffer->mr = ibv_reg_mr(here->pd, buffer->bytes, buffer->length, ALL_RIGHTS);
	check(buffer->mr);
	order->rkey = buffer->mr->rkey;
	order->addr = (uintptr_t)buffer->bytes + offset;
	order->length = (uint32_t)some_length(actor, buffer->length - offset);
	order->last_seed = 1 + (uint32_t)below(actor, 1000);
	paint(buffer->model + offset, order->length, order->last_seed);
	actor->ordered = buffer;
	order->rounds = 1 + (unsigned)below(actor, 200000 / (order->length + 1000) + 4);
}

static void store(struct actor *actor, struct stress_buffer *buffer)
{
	size_t offset = below(actor, buffer->length),
	       length = some_length(actor, buffer->length - offset);

	paint(buffer->model + offset, length, 1 + (unsigned)below(actor, 1000));
	memcpy(buffer->bytes + offset, buffer->model + offset, length);
}

static void resize(struct actor *actor, struct stress_buffer *buffer)
{
	size_t length = some_length(actor, MOST_BYTES);

	if (buffer->kind == BY_MEMFD)
		return;
	if (buffer->kind == BY_MALLOC) {
		check((buffer->bytes = realloc(buffer->bytes, length)));
		if (length > buffer->length)
			memset(buffer->bytes + buffer->length, 0, length - buffer->length);
	} else {
		length = whole_pages(length);
		buffer->bytes = mremap(buffer->bytes, buffer->length, length, MREMAP_MAYMOVE);
		check(buffer->bytes != MAP_FAILED);
	}
	if (length > buffer->length)
		memset(buffer->model + buffer->length, 0, length - buffer->length);
	buffer->length = length;
	deregister(buffer);
}

static void advise(struct actor *actor, struct stress_buffer *buffer)
{
	static const int lasting[] = { MADV_DONTDUMP, MADV_DODUMP, MADV_NOHUGEPAGE, MADV_RANDOM };
	size_t offset = below(actor, buffer->length) & ~(PAGE - 1);
	size_t length = whole_pages(some_length(actor, buffer->length - offset));

	if (buffer->kind != BY_MMAP)
		return;
	if (below(actor, 4) == 0) {
		check(madvise(buffer->bytes, buffer->length,
			      lasting[below(actor, COUNT(lasting))]) == 0);
		return;
	}
	check(madvise(buffer->bytes + offset, length, MADV_DONTNEED) == 0);
	memset(buffer->model + offset, 0, length);
}

static void read_by_aio(struct stress_buffer *buffer, struct iocb *request, bool deregistering)
{
	aio_context_t aio = 0;
	struct io_event done;

	check(syscall(SYS_io_setup, 1, &aio) == 0 && syscall(SYS_io_submit, aio, 1, &request) == 1);
	if (deregistering)
		deregister(buffer);
	check(syscall(SYS_io_getevents, aio, 1, 1, &done, NULL) == 1);
	check(done.res == (int64_t)request->aio_nbytes && syscall(SYS_io_destroy, aio) == 0);
}

static void read_directly(struct actor *actor, struct stress_buffer *buffer)
{
	size_t offset = -(uintptr_t)buffer->bytes & (PAGE - 1);
	size_t length = offset < buffer->length ? (buffer->length - offset) & ~(PAGE - 1) : 0;
	struct iocb request = { .aio_fildes = (uint32_t)direct_file,
				.aio_buf = (uintptr_t)buffer->bytes + offset,
				.aio_nbytes = length };

	if (!length)
		return;
	if (below(actor, 4) == 0)
		read_by_aio(buffer, &request, below(actor, 2));
	else
		check(pread(direct_file, buffer->bytes + offset, length, 0) == (ssize_t)length);
	paint(buffer->model + offset, length, FILE_SEED);
}

static void make_child(struct actor *actor, struct stress_buffer *chosen)
{
	pid_t child = fork();
	int status;

	(void)chosen;
	if (child == 0) {
		for (struct stress_buffer *buffer = actor->buffers;
		     buffer < actor->buffers + BUFFERS; buffer++) {
			if (!buffer->bytes || buffer->kind == BY_MEMFD)
				continue;
			if (buffer != actor->ordered)
				verify(buffer);
			memset(buffer->bytes, 0xee, buffer->length);
		}
		_exit(0);
	}
	check(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void just_deregister(struct actor *actor, struct stress_buffer *buffer)
{
	(void)actor;
	deregister(buffer);
}

static void take_step(struct actor *actor)
{
	static const struct {
		size_t weight;
		void (*take)(struct actor *, struct stress_buffer *);
	} steps[] = { { 50, order_traffic }, { 20, store },	   { 8, advise },
		      { 5, resize },	     { 5, read_directly }, { 5, just_deregister },
		      { 4, destroy },	     { 3, make_child } };
	struct stress_buffer *buffer = &actor->buffers[below(actor, BUFFERS)];
	size_t choice = below(actor, 100), i = 0;

	if (buffer == actor->ordered)
		await_order(actor);
	if (!buffer->bytes)
		create(actor, buffer);
	verify(buffer);
	for (; choice >= steps[i].weight; i++)
		choice -= steps[i].weight;
	steps[i].take(actor, buffer);
	actor->steps++;
}

static void *act(void *argument)
{
	struct actor *actor = argument;

	while (now_ms() < epoch_end)
		take_step(actor);
	await_order(actor);
	for (size_t i = 0; i < BUFFERS; i++) {
		if (actor->buffers[i].bytes)
			destroy(actor, &actor->buffers[i]);
	}
	return NULL;
}

static void run_epoch(struct actor *actors, struct board *board, struct serving *serving)
{
	alarm(4 * PATIENCE_MS / 1000);
	board->closed = false;
	epoch_end = now_ms() + EPOCH_MS;
	node_begin(there->node, do_serve, there, sizeof(*there), serving, sizeof(*serving));
	for (size_t i = 0; i < THREADS; i++)
		assert_ok(pthread_create(&actors[i].thread, NULL, act, &actors[i]));
	for (size_t i = 0; i < THREADS; i++)
		assert_ok(pthread_join(actors[i].thread, NULL));
	board->closed = true;
	assert_ok(node_end(there->node, there, sizeof(*there), serving, sizeof(*serving)));
}

static long setting(const char *name)
{
	const char *text = getenv(name);

	return text ? strtol(text, NULL, 10) : 1;
}

static void every_byte_matches_its_model(void)
{
	static struct actor actors[THREADS];
	int fd = memfd_create("board", MFD_CLOEXEC);
	int64_t end = now_ms() + 1000 * setting("VB_SECONDS");
	struct serving serving;
	struct board *board;

	seed = (unsigned)setting("VB_SEED");
	mallopt(M_MMAP_THRESHOLD, 128 << 10);
	/* Odd seeds put every thread's small buffers into one heap. */
	mallopt(M_ARENA_MAX, seed % 2 ? 1 : THREADS + 2);
	open_pair();
	direct_file = painted_file(MOST_BYTES, FILE_SEED, O_DIRECT);
	assert_ok(ftruncate(fd, sizeof(*board)));
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(board != MAP_FAILED);
	serving.work = work_for(there, IBV_WR_RDMA_WRITE, 1);
	snprintf(serving.board, sizeof(serving.board), "/proc/%d/fd/%d", getpid(), fd);
	for (unsigned i = 0; i < THREADS; i++)
		actors[i] =
			(struct actor){ .random = seed * THREADS + i, .order = &board->orders[i] };
	await((run_epoch(actors, board, &serving), read_counter("shm_moves") > 0));
	while (now_ms() < end)
		run_epoch(actors, board, &serving);
	await(!count_mappings_of(getpid(), "verbena-pages"));
	printf("figure: seed %u, %lu steps, %llu moves, %llu MiB mapped\n", seed,
	       actors[0].steps + actors[1].steps + actors[2].steps,
	       (unsigned long long)read_counter("shm_moves"),
	       (unsigned long long)read_counter("shm_mapped_bytes") / MIB);
}

const struct test_case stress_cases[] = {
	CASE(every_byte_matches_its_model, 0),
	{ 0 },
};
