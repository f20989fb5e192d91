#include "fixture.h"

#include "util/memfd.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define SEGMENT_BYTES (64 * 1024)
#define TABLES_AT (SEGMENT_BYTES / 2 / VB_CACHE_LINE)

struct vb_config config;

int make_directory(void **state VB_UNUSED)
{
	char directory[] = "/tmp/verbena-test.XXXXXX", command[PATH_MAX];
	const char *build = getenv("VB_BUILD");

	snprintf(command, sizeof(command), "%s/verbena", build ? build : "build");
	assert_non_null(mkdtemp(directory));
	setenv("VERBENA_HUB", command, 1);
	setenv("VERBENA_DIR", directory, 1);
	return vb_config_load(&config);
}

int expect_nothing_left(void **state VB_UNUSED)
{
	assert_soon(rmdir(config.dir) == 0);
	return 0;
}

struct vb_link *open_link(void)
{
	struct vb_link *link = NULL;

	assert_int_equal(vb_link_open(&link, &config), 0);
	return link;
}

pid_t hub_pid(struct vb_link *link)
{
	struct vb_process_info processes[VB_SLOTS];

	assert_true(vb_link_processes(link, processes) > 0);
	return processes[0].pid;
}

int try_join(struct member *member)
{
	int err = vb_link_open(&member->link, &config);

	if (err)
		return err;
	member->host = vb_link_host(member->link);
	member->segment_fd = vb_memfd_create("segment", SEGMENT_BYTES);
	member->doorbell_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	member->segment = vb_memfd_map(member->segment_fd, SEGMENT_BYTES);
	member->segment->qps = member->segment->keys = TABLES_AT;
	member->segment->qp_slots = member->segment->key_slots = 1;
	err = vb_link_join(member->link, member->segment_fd, member->doorbell_fd, &member->id);
	if (err)
		leave(member);
	return err;
}

struct member join(void)
{
	struct member member = { .link = NULL };

	assert_int_equal(try_join(&member), 0);
	return member;
}

void leave(struct member *member)
{
	vb_link_close(member->link);
	munmap(member->segment, SEGMENT_BYTES);
	close(member->segment_fd);
	close(member->doorbell_fd);
}

int count_entries(const char *directory)
{
	DIR *folder = opendir(directory);
	int count = -2;

	if (!folder)
		return -1;
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

int count_descriptors(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	return count_entries(path);
}

/* An orphan may stay a zombie, where PID 1 reaps nobody. */
bool has_ended(pid_t pid)
{
	char path[32], target[8];

	snprintf(path, sizeof(path), "/proc/%d/exe", pid);
	return readlink(path, target, sizeof(target)) < 0 && count_descriptors(pid) <= 0;
}

static int saved_stderr, capture_fd;

void capture_stderr(void)
{
	saved_stderr = dup(STDERR_FILENO);
	capture_fd = vb_memfd_create("stderr", 0);
	dup2(capture_fd, STDERR_FILENO);
}

const char *captured_stderr(void)
{
	static char text[2048];
	ssize_t length = pread(capture_fd, text, sizeof(text) - 1, 0);

	dup2(saved_stderr, STDERR_FILENO);
	close(saved_stderr);
	close(capture_fd);
	text[VB_MAX(length, 0)] = '\0';
	return text;
}
