/* Disks that fail, and hosts and targets that vanish. */
#include "nvme/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WRITE_FAULT VB_NVME_MEDIA(NVME_SC_WRITE_FAULT)
#define CACHESTAT 451

static void start_with_failing(struct rig *rig, long call, int err)
{
	rig->refusals[0] = (struct rig_refusal){ SYS_io_uring_setup, ENOSYS };
	rig->refusals[1] = (struct rig_refusal){ call, err };
	rig_start(rig);
	rig_open(rig);
	rig_connect(rig, rig_options(rig));
}

static void a_full_disk_is_capacity_exceeded(void **state)
{
	struct rig *rig = *state;

	start_with_failing(rig, SYS_pwrite64, ENOSPC);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 0, 8), NVME_SC_CAP_EXCEEDED);
	assert_int_equal(rig_io(rig, nvme_cmd_flush, 1, 0, 1), 0);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 8), 0);
}

static void a_write_that_fits_in_part_fails(void **state)
{
	const struct rlimit limit = { RIG_DISK_SIZE / 2, RIG_DISK_SIZE / 2 };
	struct rig *rig = *state;

	assert_return_code(prlimit(rig->pid, RLIMIT_FSIZE, &limit, NULL), errno);
	for (uint32_t nsid = 1; nsid <= 2; nsid++) {
		assert_int_equal(rig_io(rig, nvme_cmd_write, nsid, RIG_BLOCKS / 2 - 8, 16),
				 NVME_SC_CAP_EXCEEDED);
		assert_int_equal(rig_io(rig, nvme_cmd_write, nsid, 0, 16), 0);
	}
}

static void io_errors_are_media_errors(void **state)
{
	struct rig *rig = *state;
	const struct nvme_smart_log *health;

	start_with_failing(rig, SYS_pwrite64, EIO);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 0, 8), WRITE_FAULT);
	assert_return_code(truncate(rig->paths[1], 1024), errno);
	assert_int_equal(rig_io(rig, nvme_cmd_read, 2, 0, 8), VB_NVME_MEDIA(NVME_SC_READ_ERROR));
	assert_int_equal(rig_get_log(rig, NVME_LOG_LID_SMART, sizeof(*health)), 0);
	health = (void *)rig->raw.path.memory.base;
	assert_int_equal(health->media_errors[0], 2);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 8), 0);
}

static void nothing_is_acknowledged_as_safe_if_syncing_fails(void **state)
{
	struct rig *rig = *state;

	start_with_failing(rig, SYS_fdatasync, EIO);
	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_ASYNC_EVENT, 0xff), 0);
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE, 1, 0, 8), 0);
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE_FUA, 1, 0, 8), WRITE_FAULT);
	assert_int_equal(rig_execute(rig, VB_NVME_FLUSH, 2, 0, 0), WRITE_FAULT);
	assert_int_equal(rig_io(rig, nvme_cmd_flush, NVME_NSID_ALL, 0, 1), WRITE_FAULT);

	assert_int_equal(
		rig_admin(rig, (struct vb_nvme_command){ .opcode = nvme_admin_keep_alive }, 0), 0);
	assert_int_equal(
		rig_admin(rig, (struct vb_nvme_command){ .opcode = nvme_admin_async_event }, 0), 0);
	assert_int_equal(rig_result(rig), NVME_AER_SMART | NVME_LOG_LID_SMART << 16);

	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_VOLATILE_WC, 0), WRITE_FAULT);
	assert_int_equal(rig_io(rig, nvme_cmd_write, 1, 0, 8), WRITE_FAULT);
	assert_int_equal(rig_shut_down(rig), -EREMOTEIO);
	assert_int_equal(rig_stop(rig, SIGTERM), 1);
}

/* Pages that are dirty or under write-back, or -1 if the kernel cannot say. */
static long unsynced_pages(const char *path)
{
	uint64_t whole[2] = { 0, 0 }, counts[5];
	int fd = open(path, O_RDWR | O_CLOEXEC);
	long result = syscall(CACHESTAT, fd, whole, counts, 0);

	close(fd);
	return result < 0 ? -1 : (long)(counts[1] + counts[2]);
}

static void fua_and_flush_leave_no_dirty_page(void **state)
{
	struct rig *rig = *state;

	if (unsynced_pages(rig->paths[0]) < 0)
		skip();
	rig_connect(rig, rig_options(rig));
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE_FUA, RIG_ON_DISK, 0, 8), 0);
	assert_int_equal(unsynced_pages(rig->paths[0]), 0);
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE, RIG_ON_DISK, 64, 1024), 0);
	assert_int_equal(rig_io(rig, nvme_cmd_flush, RIG_ON_DISK, 0, 1), 0);
	assert_int_equal(unsynced_pages(rig->paths[0]), 0);
	assert_int_equal(rig_io(rig, nvme_cmd_write, RIG_ON_DISK, 0, 8), 0);
	assert_int_equal(rig_shut_down(rig), 0);
	assert_int_equal(unsynced_pages(rig->paths[0]), 0);
}

/* Sums a field over the status of those of the target's threads whose name has `prefix`. */
static long sum_over_threads(const struct rig *rig, const char *prefix, const char *field)
{
	char line[256];
	glob_t found;
	long sum = 0;

	snprintf(line, sizeof(line), "/proc/%d/task/*/status", rig->pid);
	assert_int_equal(glob(line, 0, NULL, &found), 0);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "re");
		bool wanted = file && fgets(line, sizeof(line), file) && strstr(line, prefix);

		while (wanted && fgets(line, sizeof(line), file)) {
			if (strstr(line, field))
				sum += strtol(strchr(line, ':') + 1, NULL, 10);
		}
		if (file)
			fclose(file);
	}
	globfree(&found);
	return sum;
}

static long io_threads(const struct rig *rig)
{
	return sum_over_threads(rig, "nvme-io", "Tgid") / rig->pid;
}

static void a_silent_host_is_dropped_at_its_timeout(void **state)
{
	struct rig *rig = *state;
	vb_time began = vb_now();

	rig_connect(rig, rig_options(rig));
	assert_int_equal(io_threads(rig), 2);
	assert_int_equal(rig_set_feature(rig, NVME_FEAT_FID_KATO, 300), 0);
	rig_await_close(&rig->raw.admin);
	assert_true(vb_now() - began >= 300 * VB_MS);
	rig_await_close(&rig->raw.io);
	assert_int_equal(io_threads(rig), 1);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 8), 0);
	assert_int_equal(vb_nvme_get_info(rig->host)->reconnects, 0);
}

static void a_waiting_host_keeps_its_connection_and_a_dropped_one_returns(void **state)
{
	struct rig *rig = *state;
	struct vb_nvme_options options = rig_options(rig);
	struct vb_nvme_io *done;

	rig_start(rig);
	options.keep_alive_ms = 1000;
	rig_connect(rig, options);
	assert_int_equal(vb_nvme_wait(rig->host, &done, 1, 1300), 0);
	assert_int_equal(vb_nvme_get_info(rig->host)->reconnects, 0);
	for (vb_time deadline = vb_now() + RIG_PATIENCE; io_threads(rig); vb_sleep(10 * VB_MS))
		assert_true(vb_now() < deadline);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 8), 0);
	assert_int_equal(vb_nvme_get_info(rig->host)->reconnects, 1);
}

static void a_host_gives_up_on_a_target_that_hangs_or_stays_away(void **state)
{
	struct rig *rig = *state;
	struct vb_nvme_options options = rig_options(rig);

	rig_start(rig);
	options.reconnect_ms = 50;
	rig_connect(rig, options);
	rig_stop(rig, SIGKILL);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 8), -ECONNREFUSED);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 8), -ECONNREFUSED);

	rig_start(rig);
	options.reconnect_ms = -1;
	options.keep_alive_ms = 1000;
	rig_connect(rig, options);
	kill(rig->pid, SIGSTOP);
	waitid(P_PID, (id_t)rig->pid, &(siginfo_t){ 0 }, WSTOPPED);
	assert_int_equal(rig_execute(rig, VB_NVME_READ, 1, 0, 8), -ETIMEDOUT);
	rig_stop(rig, SIGKILL);
}

static void writes_are_not_resubmitted_to_another_disk(void **state)
{
	struct rig *rig = *state;
	char first[PATH_MAX];

	rig_connect(rig, rig_options(rig));
	rig_stop(rig, SIGKILL);
	memcpy(first, rig->paths[0], sizeof(first));
	memcpy(rig->paths[0], rig->paths[1], sizeof(first));
	memcpy(rig->paths[1], first, sizeof(first));
	rig_start(rig);
	rig_fill(rig->data, 4096, 1);
	assert_int_equal(rig_execute(rig, VB_NVME_WRITE, 1, 0, 8), -ESTALE);
	rig_check_file(rig, 1, 0, NULL, 4096);
}

static void an_idle_target_sleeps(void **state)
{
	vb_time deadline = vb_now() + RIG_PATIENCE;
	struct rig *rig = *state;
	clockid_t clock;
	struct timespec before, after;

	assert_int_equal(rig_io(rig, nvme_cmd_read, 1, 0, 8), 0);
	assert_int_equal(clock_getcpuclockid(rig->pid, &clock), 0);
	do {
		assert_true(vb_now() < deadline);
		clock_gettime(clock, &before);
		vb_sleep(300 * VB_MS);
		clock_gettime(clock, &after);
	} while (before.tv_sec != after.tv_sec || before.tv_nsec != after.tv_nsec);
	assert_int_equal(rig_io(rig, nvme_cmd_read, 1, 0, 8), 0);
}

static void memory_does_not_follow_the_disk(void **state)
{
	const uint64_t blocks = (UINT64_C(1) << 40) / RIG_BLOCK;
	struct rig *rig = *state;
	long small;

	assert_int_equal(rig_io(rig, nvme_cmd_read, 1, 0, 2048), 0);
	small = rig_status(rig, "VmRSS");
	rig_stop(rig, SIGTERM);
	for (size_t i = 0; i < 2; i++)
		assert_return_code(truncate(rig->paths[i], (off_t)(blocks * RIG_BLOCK)), errno);
	rig_start(rig);
	rig_open(rig);
	for (uint64_t i = 0; i < 64; i++)
		assert_int_equal(rig_io(rig, nvme_cmd_read, 1 + i % 2, blocks / 64 * i, 2048), 0);
	assert_in_range(rig_status(rig, "VmRSS"), 0, small + 2048);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_full_disk_is_capacity_exceeded),
		RIG_OPEN_TEST(a_write_that_fits_in_part_fails),
		RIG_TEST(io_errors_are_media_errors),
		RIG_TEST(nothing_is_acknowledged_as_safe_if_syncing_fails),
		RIG_OPEN_TEST(fua_and_flush_leave_no_dirty_page),
		RIG_OPEN_TEST(a_silent_host_is_dropped_at_its_timeout),
		RIG_TEST(a_waiting_host_keeps_its_connection_and_a_dropped_one_returns),
		RIG_TEST(a_host_gives_up_on_a_target_that_hangs_or_stays_away),
		RIG_OPEN_TEST(writes_are_not_resubmitted_to_another_disk),
		RIG_OPEN_TEST(an_idle_target_sleeps),
		RIG_OPEN_TEST(memory_does_not_follow_the_disk),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
