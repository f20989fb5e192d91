#include "pages.h"

#include <pthread.h>
#include <stdatomic.h>

extern const struct test_case moving_cases[], leaving_cases[], racing_cases[];

const struct topic topics[] = {
	{ "moving", moving_cases },
	{ "leaving", leaving_cases },
	{ "racing", racing_cases },
	{ 0 },
};

uint8_t *map_pages(size_t length)
{
	uint8_t *all = mmap(NULL, length + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(all != MAP_FAILED);
	assert_ok(mprotect(all + PAGE, length, PROT_READ | PROT_WRITE));
	return all + PAGE;
}

void unmap_pages(uint8_t *pages, size_t length)
{
	assert_ok(munmap(pages - PAGE, length + 2 * PAGE));
}

struct ibv_mr *register_pages(void *addr, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(here->pd, addr, length, ALL_RIGHTS);

	require(mr);
	return mr;
}

/* Leaves the line that covers `addr` in `line`. Returns how many came before it. */
static int find_mapping(const void *addr, char *line, int size)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	int count = 0;

	require(maps);
	for (; fgets(line, size, maps); count++) {
		char *dash;

		if (strtoull(line, &dash, 16) <= (uintptr_t)addr &&
		    (uintptr_t)addr < strtoull(dash + 1, NULL, 16))
			break;
	}
	fclose(maps);
	return count;
}

bool is_moved(const void *addr)
{
	char line[512];

	find_mapping(addr, line, sizeof(line));
	return strstr(line, " rw-s ") && strstr(line, "verbena-pages");
}

bool is_anonymous(const void *addr)
{
	char line[512];

	find_mapping(addr, line, sizeof(line));
	return strstr(line, "p 00000000 00:00 0") != NULL;
}

int count_mappings(void)
{
	char line[512];

	return find_mapping(NULL, line, sizeof(line));
}

void paint(uint8_t *bytes, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(seed, i);
}

bool is_painted(const uint8_t *bytes, size_t length, unsigned seed)
{
	for (size_t i = 0; i < length; i++) {
		if (bytes[i] != pattern(seed, i))
			return false;
	}
	return true;
}

struct work write_to(const struct ibv_mr *mr, const void *addr, uint32_t length)
{
	struct work work = work_for(there, IBV_WR_RDMA_WRITE, length);

	work.wr.wr.rdma.rkey = mr->rkey;
	work.wr.wr.rdma.remote_addr = (uintptr_t)addr;
	return work;
}

void expect_writable(const struct ibv_mr *mr, uint8_t *addr, uint32_t length)
{
	static unsigned seed = 100;

	fill(there, 0, length, ++seed);
	perform(there, write_to(mr, addr, length));
	assert_true(is_painted(addr, length, seed));
}

static struct {
	pthread_t id;
	pid_t tid;
	atomic_bool stop;
	void (*work)(void *);
} thread;

static void *run_thread(void *argument)
{
	thread.tid = gettid();
	while (!thread.stop) {
		if (thread.work)
			thread.work(argument);
		else
			usleep(1000);
	}
	return NULL;
}

void start_thread(void (*work)(void *), void *argument)
{
	thread.stop = false;
	thread.work = work;
	assert_ok(pthread_create(&thread.id, NULL, run_thread, argument));
}

void stop_thread(void)
{
	char path[64];

	thread.stop = true;
	assert_ok(pthread_join(thread.id, NULL));
	/* The kernel counts a thread for a moment after it can be joined. */
	snprintf(path, sizeof(path), "/proc/self/task/%d", thread.tid);
	while (access(path, F_OK) == 0)
		usleep(100);
}
