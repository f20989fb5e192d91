#include "fixture.h"

#include "util/memfd.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define QUEUE_MEM_BYTES (64 * 1024)
#define TABLES_AT (QUEUE_MEM_BYTES / 2 / VB_CACHE_LINE)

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

struct vb_hub_client *open_link(void)
{
	struct vb_hub_client *client = NULL;

	assert_int_equal(vb_hub_client_open(&client, &config), 0);
	return client;
}

pid_t hub_pid(struct vb_hub_client *client)
{
	struct vb_process_info processes[VB_SLOTS];

	assert_true(vb_hub_client_processes(client, processes) > 0);
	return processes[0].pid;
}

int try_join(struct member *member)
{
	int err = vb_hub_client_open(&member->client, &config);

	if (err)
		return err;
	member->host = vb_hub_client_host(member->client);
	member->queue_mem_fd = vb_memfd_create("segment", QUEUE_MEM_BYTES);
	member->doorbell_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	member->queue_mem = vb_memfd_map(member->queue_mem_fd, QUEUE_MEM_BYTES);
	member->queue_mem->qps = member->queue_mem->keys = TABLES_AT;
	member->queue_mem->qp_slots = member->queue_mem->key_slots = 1;
	err = vb_hub_client_join(member->client, member->queue_mem_fd, member->doorbell_fd,
				 &member->id);
	if (err)
		leave(member);
	return err;
}

struct member join(void)
{
	struct member member = { .client = NULL };

	assert_int_equal(try_join(&member), 0);
	return member;
}

void leave(struct member *member)
{
	vb_hub_client_close(member->client);
	munmap(member->queue_mem, QUEUE_MEM_BYTES);
	close(member->queue_mem_fd);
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
