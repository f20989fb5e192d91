#include "pages.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

extern const struct test_case moving_cases[], leaving_cases[], racing_cases[], thread_cases[],
	key_cases[], fork_cases[], pin_cases[], leftover_cases[], alone_cases[], stress_cases[],
	figure_cases[];

const struct topic topics[] = {
	{ "moving", moving_cases },  { "leaving", leaving_cases },    { "racing", racing_cases },
	{ "threads", thread_cases }, { "keys", key_cases },	      { "forks", fork_cases },
	{ "pins", pin_cases },	     { "leftovers", leftover_cases }, { "alone", alone_cases },
	{ "stress", stress_cases },  { "figures", figure_cases },     { 0 },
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

struct heating {
	struct work work;
	size_t length;
};

static int do_heat(void *end, void *args)
{
	const size_t step = 128 << 10;
	const struct heating *heating = args;
	struct work work = heating->work;
	struct ibv_wc wc;

	for (int round = 0; round < 120; round++) {
		for (size_t at = 0; at < heating->length + step; at += step) {
			work.wr.wr.rdma.remote_addr =
				heating->work.wr.wr.rdma.remote_addr +
				(at < heating->length ? at : heating->length - 1);
			if (post_directly(end, &work) || wait_directly(end, &wc, PATIENCE_MS) ||
			    wc.status)
				return -1;
		}
	}
	return 0;
}

void heat(const struct ibv_mr *mr, const void *addr, size_t length)
{
	struct heating heating = { write_to(mr, addr, 1), length };

	heating.work.wr.opcode = IBV_WR_RDMA_READ;
	assert_ok(on_node(there, do_heat, &heating));
}

void move(const struct ibv_mr *mr, const void *addr, size_t length)
{
	const char *bytes = addr;

	for (size_t at = 0; at < length; at += 256 << 10)
		await(is_moved(bytes + at) || (heat(mr, bytes + at, length - at), false));
	await(is_moved(bytes + length - 1) || (heat(mr, bytes + length - 1, 1), false));
	/* A verb waits for the worker, which has yet to tell the peers. */
	assert_ok(ibv_dealloc_pd(ibv_alloc_pd(device)));
}

struct ibv_mr *register_and_move(void *addr, size_t length)
{
	struct ibv_mr *mr = register_pages(addr, length);

	move(mr, addr, length);
	return mr;
}

bool has_reason(const struct ibv_mr *mr, const char *words)
{
	char line[1024], address[32];
	FILE *stat = popen("\"$VB_VERBENA\" stat", "re"); // NOLINT(cert-env33-c)
	bool found = false;

	require(stat);
	snprintf(address, sizeof(address), " %p ", mr->addr);
	while (fgets(line, sizeof(line), stat))
		found |= strstr(line, address) && strstr(line, words);
	assert_ok(pclose(stat));
	return found;
}

void expect_reason(const struct ibv_mr *mr, const char *words)
{
	await((heat(mr, (char *)mr->addr + mr->length - 1, 1), has_reason(mr, words)));
}

uint64_t read_counter(const char *name)
{
	char path[PATH_MAX], text[32] = "";
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/1/hw_counters/%s",
		 device->device->name, name);
	file = fopen(path, "re");
	require(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strtoull(text, NULL, 10);
}

bool goes_mapped(const struct ibv_mr *mr, uint8_t *addr, uint32_t length)
{
	uint64_t before = read_counter("shm_mapped_bytes");

	expect_writable(mr, addr, length);
	return read_counter("shm_mapped_bytes") - before == length;
}

void await_mapped(const struct ibv_mr *mr, uint8_t *addr, uint32_t length)
{
	await((heat(mr, addr, length), goes_mapped(mr, addr, length)));
}

static FILE *open_proc(pid_t pid, const char *name)
{
	char path[64];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	file = fopen(path, "re");
	require(file);
	return file;
}

long status_field(pid_t pid, const char *label)
{
	FILE *status = open_proc(pid, "status");
	char line[256];
	long value = -1;

	while (fgets(line, sizeof(line), status)) {
		if (strncmp(line, label, strlen(label)) == 0)
			value = strtol(line + strlen(label), NULL, 10);
	}
	fclose(status);
	return value;
}

bool has_flag(const void *addr, const char *flag)
{
	FILE *smaps = open_proc(getpid(), "smaps");
	bool inside = false, found = false;
	char line[512], *dash;

	while (fgets(line, sizeof(line), smaps)) {
		uintptr_t start = strtoull(line, &dash, 16);

		if (*dash == '-')
			inside = start <= (uintptr_t)addr &&
				 (uintptr_t)addr < strtoull(dash + 1, NULL, 16);
		else if (inside && strncmp(line, "VmFlags:", 8) == 0)
			found = strstr(line, flag) != NULL;
	}
	fclose(smaps);
	return found;
}

int count_mappings_of(pid_t pid, const char *name)
{
	FILE *maps = open_proc(pid, "maps");
	char line[512];
	int count = 0;

	while (fgets(line, sizeof(line), maps))
		count += strstr(line, name) != NULL;
	fclose(maps);
	return count;
}

int painted_file(size_t length, unsigned seed, int flags)
{
	int fd = open("/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC | flags, 0600);
	uint8_t *bytes = map_pages(length);

	require(fd >= 0);
	paint(bytes, length, seed);
	assert_int_equal(write(fd, bytes, length), length);
	unmap_pages(bytes, length);
	return fd;
}

void expect_child_succeeded(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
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
