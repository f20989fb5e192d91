/* Zero copy takes no memory that the program does not use, and leaves nothing behind. */
#include "pages.h"

#include <dirent.h>

#define FILE_NAME "verbena-pages"

static int count_descriptors(pid_t pid)
{
	char path[64];
	int count = 0;
	DIR *folder;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	folder = opendir(path);
	require(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

struct holdings {
	int mappings, descriptors;
	long kibibytes;
};

static struct holdings holdings_of(pid_t pid)
{
	return (struct holdings){ count_mappings_of(pid, ""), count_descriptors(pid),
				  status_field(pid, "RssAnon:") + status_field(pid, "RssShmem:") };
}

/* A sanitizer keeps what is freed. */
static bool holds_no_more(pid_t pid, struct holdings before)
{
	struct holdings now = holdings_of(pid);

	return !count_mappings_of(pid, FILE_NAME) && now.descriptors <= before.descriptors &&
	       (SANITIZED ||
		(now.mappings <= before.mappings + 4 && now.kibibytes <= before.kibibytes + 4096));
}

static void thousands_of_slices_leave_nothing(void)
{
	enum {
		SLICES = 3000,
		STEP = 1000
	};
	static struct ibv_mr *mrs[SLICES];
	uint8_t *pages = map_pages(4 * MIB);
	struct holdings ours, theirs;

	open_pair();
	expect_working(there, here);
	paint(pages, 4 * MIB, 1);
	ours = holdings_of(getpid());
	theirs = holdings_of(node_pid(there->node));
	for (size_t i = 0; i < SLICES; i++) {
		mrs[i] = register_pages(pages + i * STEP, 3 * STEP);
		if (i % 100 == 0)
			move(mrs[i], mrs[i]->addr, mrs[i]->length);
		if (i % 100 == 0)
			heat(mrs[i], mrs[i]->addr, 1);
	}
	assert_true(count_mappings_of(node_pid(there->node), FILE_NAME) > 0);
	for (size_t i = 0; i < SLICES; i++)
		assert_ok(ibv_dereg_mr(mrs[i]));
	await(holds_no_more(getpid(), ours) && holds_no_more(node_pid(there->node), theirs));
	assert_true(is_painted(pages, 4 * MIB, 1));
	unmap_pages(pages, 4 * MIB);
}

static void connect_and_write(void)
{
	struct end *near = open_sibling(here), *far = open_sibling(there);

	connect_ends(far, near);
	perform(far, work_for(far, IBV_WR_RDMA_WRITE, 4096));
	close_end(far);
	close_end(near);
}

static void thousands_of_connections_leave_nothing(void)
{
	struct holdings ours, theirs;
	pid_t peer;

	open_pair();
	expect_working(there, here);
	peer = node_pid(there->node);
	ours = holdings_of(getpid());
	theirs = holdings_of(peer);
	for (int i = 0; i < 2000; i++)
		connect_and_write();
	await(is_moved(here->buffer));
	assert_true(close_all_ends());
	await(holds_no_more(getpid(), ours) && holds_no_more(peer, theirs));
}

static void a_dead_peers_pages_are_let_go(void)
{
	open_pair();
	await((perform(here, work_for(here, IBV_WR_RDMA_WRITE, MIB)),
	       count_mappings_of(getpid(), FILE_NAME)));
	node_kill(there->node);
	await(!count_mappings_of(getpid(), FILE_NAME));
}

static long resident_mebibytes(uint8_t *pages, size_t length)
{
	uint8_t *map = malloc(length / PAGE);
	size_t count = 0;

	require(map && mincore(pages, length, map) == 0);
	for (size_t i = 0; i < length / PAGE; i++)
		count += map[i] & 1;
	free(map);
	return (long)(count * PAGE / MIB);
}

static void reading_untouched_memory_takes_little(void)
{
	uint8_t *pages = map_pages(64 * MIB);
	long before = status_field(getpid(), "RssAnon:");
	struct ibv_mr *mr;
	size_t moved = 0;

	open_pair();
	mr = register_pages(pages, 64 * MIB);
	heat(mr, pages, 64 * MIB);
	assert_ok(ibv_dealloc_pd(ibv_alloc_pd(device)));
	for (size_t at = 0; at < 64 * MIB; at += MIB)
		moved += is_moved(pages + at);
	assert_in_range(moved, 0, 20);
	assert_ok(ibv_dereg_mr(mr));
	assert_true(status_field(getpid(), "RssAnon:") - before < 8192);
	unmap_pages(pages, 64 * MIB);
}

static void memory_is_not_held_twice_after_deregistration(void)
{
	uint8_t *pages = map_pages(8 * MIB);

	open_pair();
	start_thread(NULL, NULL);
	memset(pages, 1, 2 * MIB);
	assert_ok(ibv_dereg_mr(register_and_move(pages, 8 * MIB)));
	await(!count_mappings_of(getpid(), FILE_NAME));
	assert_in_range(resident_mebibytes(pages, 8 * MIB), 2, 6);
	stop_thread();
	unmap_pages(pages, 8 * MIB);
}

const struct test_case leftover_cases[] = {
	CASE(thousands_of_slices_leave_nothing, 0),
	CASE(thousands_of_connections_leave_nothing, 0),
	CASE(a_dead_peers_pages_are_let_go, 0),
	CASE(reading_untouched_memory_takes_little, 0),
	CASE(memory_is_not_held_twice_after_deregistration, 0),
	{ 0 },
};
