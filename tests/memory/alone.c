/* Cases that each need a process of their own: see run.sh. */
#include "pages.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define SIZE (64 * PAGE)

/* One of whole pages, and one that shares pages with the heap. */
static uint8_t *buffers[2];
static struct ibv_mr *mrs[2];

static void move_buffers(void)
{
	open_pair();
	buffers[0] = map_pages(SIZE);
	buffers[1] = malloc(SIZE / 4);
	for (int i = 0; i < 2; i++) {
		paint(buffers[i], SIZE / 4, 1);
		mrs[i] = register_and_move(buffers[i], SIZE / 4);
	}
}

static bool buffers_are_whole(void)
{
	return is_painted(buffers[0], SIZE / 4, 1) && is_painted(buffers[1], SIZE / 4, 1);
}

static void expect_child_has_its_own(bool (*is_well)(void))
{
	pid_t child = fork();

	if (child == 0) {
		bool well = is_well();

		memset(buffers[0], 0, SIZE / 4);
		memset(buffers[1], 0, SIZE / 4);
		_exit(!well);
	}
	expect_child_succeeded(child);
	assert_true(is_well());
}

static int files[40];

static bool files_are_whole(void)
{
	uint8_t bytes[2048];

	for (size_t i = 0; i < COUNT(files); i++) {
		if (lseek(files[i], 0, SEEK_CUR) != 0 ||
		    pread(files[i], bytes, sizeof(bytes), 0) != 1024 || !is_painted(bytes, 1024, 7))
			return false;
	}
	return buffers_are_whole();
}

/* As a daemon does. The link to the other node goes too, so the case ends the process. */
static void descriptors_may_be_closed_and_reused(void)
{
	struct work work;

	spec.with_channel = true;
	move_buffers();
	work = work_for(here, IBV_WR_RDMA_WRITE, MIB);
	closefrom(3);
	for (size_t i = 0; i < COUNT(files); i++) {
		files[i] = painted_file(1024, 7, 0);
		assert_ok(lseek(files[i], 0, SEEK_SET));
	}
	expect_child_has_its_own(files_are_whole);
	for (int i = 0; i < 10; i++)
		post_directly(here, &work);
	assert_ok(munmap(buffers[0] + SIZE / 4 - PAGE, PAGE));
	require(mmap(buffers[0] + SIZE / 4 - PAGE, PAGE, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	paint(buffers[0], SIZE / 4, 1);
	ibv_dereg_mr(mrs[0]);
	ibv_dereg_mr(mrs[1]);
	ibv_destroy_qp(here->qp);
	usleep(100000);
	expect_child_has_its_own(files_are_whole);
	_exit(0);
}

static void a_fork_needs_no_descriptor(void)
{
	struct rlimit old;
	int first = dup(0), last = first;

	move_buffers();
	assert_ok(getrlimit(RLIMIT_NOFILE, &old));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, old.rlim_max }));
	for (int fd; (fd = dup(0)) >= 0;)
		last = fd;
	expect_child_has_its_own(buffers_are_whole);
	assert_true(last > first);
	assert_ok(setrlimit(RLIMIT_NOFILE, &old));
	for (int i = 0; i < 2; i++) {
		await_mapped(mrs[i], buffers[i], SIZE / 4);
		assert_ok(ibv_dereg_mr(mrs[i]));
	}
	free(buffers[1]);
}

static void a_fork_at_the_mapping_limit_shares_nothing(void)
{
	const size_t most = 1 << 22;
	uint8_t *area;
	size_t count = 0;

	move_buffers();
	area = mmap(NULL, most * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
		    0);
	require(area != MAP_FAILED);
	/* A sanitizer needs mappings of its own. */
	while (!SANITIZED && count < most && mprotect(area + count * PAGE, PAGE, PROT_READ) == 0)
		count += 2;
	expect_child_has_its_own(buffers_are_whole);
	assert_ok(munmap(area, most * PAGE));
	for (int i = 0; i < 2; i++)
		assert_ok(ibv_dereg_mr(mrs[i]));
	free(buffers[1]);
}

/* A child opens a device of its own. */
static void mlockall_does_not_fill_the_queues(void)
{
	pid_t child = fork();

	if (child == 0) {
		long before = status_field(getpid(), "VmRSS:");

		if (!SANITIZED && syscall(SYS_mlockall, MCL_FUTURE) < 0)
			_exit(2);
		_exit(device_open() || status_field(getpid(), "VmRSS:") - before > 65536);
	}
	expect_child_succeeded(child);
}

/* The limit may be too low for the program itself, but the queues must not count. */
static void nor_does_a_later_mlockall(void)
{
	uint8_t *untouched = map_pages(MIB), *later, resident = 0;
	struct rlimit limit;
	long before;

	open_pair();
	expect_working(here, there);
	before = status_field(getpid(), "RssShmem:");
	assert_ok(getrlimit(RLIMIT_MEMLOCK, &limit));
	if (mlockall(MCL_CURRENT | MCL_FUTURE) < 0) {
		assert_true(errno == ENOMEM && limit.rlim_cur < 1024 * MIB && geteuid());
		assert_false(has_flag(untouched, " lo"));
		return;
	}
	assert_in_range(status_field(getpid(), "RssShmem:"), 0, before + 16384);
	later = map_pages(SIZE);
	assert_ok(ibv_dereg_mr(register_and_move(later, SIZE)));
	assert_ok(mincore(untouched + MIB - PAGE, PAGE, &resident));
	assert_true(SANITIZED ||
		    (resident && has_flag(untouched, " lo") && has_flag(later, " lo")));
	assert_false(has_flag(untouched, " lf") || has_flag(later, " lf"));
	expect_working(there, here);
}

struct big_region {
	uint8_t *pages;
	struct ibv_mr *mr;
	uint32_t rkey;
	int fd;
};

static int do_turn_region(void *object, void *args)
{
	const struct end *end = object;
	struct big_region *region = args;

	if (region->mr) {
		close(region->fd);
		return ibv_dereg_mr(region->mr) || munmap(region->pages, 200 * MIB);
	}
	region->fd = memfd_create("big", MFD_CLOEXEC);
	if (ftruncate(region->fd, 200 * MIB) < 0)
		return -1;
	region->pages = mmap(NULL, 200 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, region->fd, 0);
	region->mr = ibv_reg_mr(end->pd, region->pages, 200 * MIB, ALL_RIGHTS);
	region->rkey = region->mr ? region->mr->rkey : 0;
	return !region->mr;
}

static void mappings_leave_room_under_an_address_space_limit(void)
{
	struct rlimit limit = { 0, RLIM_INFINITY };

	open_pair();
	expect_working(here, there);
	limit.rlim_cur = (rlim_t)status_field(getpid(), "VmSize:") * 1024 + 1024 * MIB;
	assert_ok(setrlimit(RLIMIT_AS, &limit));
	for (int i = 0; i < 40; i++) {
		struct big_region region = { 0 };
		struct work work = work_for(here, IBV_WR_RDMA_WRITE, MIB);

		assert_ok(on_node(there, do_turn_region, &region));
		work.wr.wr.rdma.rkey = region.rkey;
		work.wr.wr.rdma.remote_addr = (uintptr_t)region.pages;
		await((perform(here, work), count_mappings_of(getpid(), "memfd:big")));
		unmap_pages(map_pages(500 * MIB), 500 * MIB);
		assert_ok(on_node(there, do_turn_region, &region));
		await(!count_mappings_of(getpid(), "memfd:big"));
	}
}

static void without_ptrace_only_a_lone_thread_moves_pages(void)
{
	uint8_t *pages = map_pages(SIZE), *others = map_pages(SIZE);
	struct ibv_mr *mr, *other;

	open_pair();
	paint(pages, SIZE, 1);
	mr = register_pages(pages, SIZE);
	assert_true(is_moved(pages));
	start_thread(NULL, NULL);
	other = register_pages(others, SIZE);
	expect_reason(other, "cannot be stopped");
	expect_writable(other, others, SIZE);
	expect_fork_copies(mr, pages, SIZE, 1);
	assert_true(goes_mapped(mr, pages, SIZE));
	stop_thread();
	assert_ok(ibv_dereg_mr(mr));
	assert_ok(ibv_dereg_mr(other));
	assert_true(is_anonymous(pages));
}

static void debug_parent(void)
{
	pid_t parent = getppid();
	int status;

	while (ptrace(PTRACE_SEIZE, parent, 0, 0) < 0 && getppid() == parent)
		usleep(1000);
	while (waitpid(parent, &status, 0) == parent && WIFSTOPPED(status))
		ptrace(PTRACE_CONT, parent, 0, (long)WSTOPSIG(status));
	_exit(0);
}

static void under_a_debugger_pages_stay_until_it_has_gone(void)
{
	uint8_t *pages = map_pages(SIZE);
	pid_t debugger = fork();
	struct ibv_mr *mr;

	if (debugger == 0)
		debug_parent();
	prctl(PR_SET_PTRACER, debugger);
	await(status_field(getpid(), "TracerPid:") == debugger);
	start_thread(NULL, NULL);
	open_pair();
	mr = register_pages(pages, SIZE);
	expect_writable(mr, pages, SIZE);
	expect_reason(mr, "debugger");
	expect_writable(mr, pages, SIZE);
	assert_ok(kill(debugger, SIGKILL));
	assert_int_equal(waitpid(debugger, NULL, 0), debugger);
	assert_ok(ibv_dereg_mr(mr));
	assert_ok(ibv_dereg_mr(register_and_move(pages, SIZE)));
	stop_thread();
}

/* Which bounds what a fork costs. */
static void eagerly_moved_memory_has_a_limit(void)
{
	uint8_t *pages = map_pages(300 * MIB);
	struct ibv_mr *mr;

	open_pair();
	for (size_t at = 0; at < 300 * MIB; at += MIB)
		pages[at] = 1;
	mr = register_pages(pages, 300 * MIB);
	assert_true(is_moved(pages + 250 * MIB) && is_anonymous(pages + 257 * MIB));
	assert_true(has_reason(mr, "as much memory as it may"));
	expect_writable(mr, pages + 299 * MIB, MIB);
	unmap_pages(pages, 300 * MIB);
	assert_ok(ibv_dereg_mr(mr));
}

static void huge_pages_are_mapped_if_shared_and_copied_if_not(void)
{
	const size_t length = 4 * MIB;
	int fd = memfd_create("test", MFD_CLOEXEC | MFD_HUGETLB);
	uint8_t *shared, *private;
	struct ibv_mr *mr;

	require(fd >= 0 && ftruncate(fd, (off_t)length) == 0);
	shared = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	private = mmap(NULL, length, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	require(shared != MAP_FAILED && private != MAP_FAILED);
	open_pair();

	/* Across the boundary between two of them. */
	mr = register_pages(shared + 2 * MIB - PAGE, 4 * PAGE);
	await_mapped(mr, mr->addr, 4 * PAGE);
	expect_writable(mr, mr->addr, 4 * PAGE);
	assert_ok(ibv_dereg_mr(mr));

	mr = register_pages(private, length);
	expect_reason(mr, "huge pages");
	expect_writable(mr, private + MIB / 2, MIB);
	assert_true(has_flag(private, " ht"));
	assert_ok(ibv_dereg_mr(mr));
}

const struct test_case alone_cases[] = {
	CASE(descriptors_may_be_closed_and_reused, 0),
	CASE(a_fork_needs_no_descriptor, 0),
	CASE(a_fork_at_the_mapping_limit_shares_nothing, 0),
	CASE(mlockall_does_not_fill_the_queues, 0),
	CASE(nor_does_a_later_mlockall, 0),
	CASE(under_a_debugger_pages_stay_until_it_has_gone, 0),
	CASE(mappings_leave_room_under_an_address_space_limit, 0),
	CASE(without_ptrace_only_a_lone_thread_moves_pages, 0),
	CASE(eagerly_moved_memory_has_a_limit, 0),
	CASE(huge_pages_are_mapped_if_shared_and_copied_if_not, 0),
	{ 0 },
};
