/* A private runtime directory for each test, with real hubs in it. */
#pragma once

#include "hub/protocol/protocol.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Generous, for a loaded machine. */
#define PATIENCE (30 * VB_SECOND)

#define assert_soon(condition)                                                                     \
	for (vb_time deadline = vb_now() + PATIENCE; !(condition); vb_sleep(VB_MS))                \
		if (vb_now() > deadline)                                                           \
	fail_msg("timed out waiting for %s", #condition)

#define hub_test(test) cmocka_unit_test_setup_teardown(test, make_directory, expect_nothing_left)

extern struct vb_config config;

int make_directory(void **state);
int expect_nothing_left(void **state);

/* A link that has joined, with a segment that its owner has set up. */
struct member {
	struct vb_hub_client *client;
	struct vb_host *host;
	struct vb_queue_mem *queue_mem;
	int queue_mem_fd, doorbell_fd;
	vb_process_id id;
};

struct vb_hub_client *open_link(void);
pid_t hub_pid(struct vb_hub_client *client);
int try_join(struct member *member);
struct member join(void);
void leave(struct member *member);

int count_entries(const char *directory);
int count_descriptors(pid_t pid);
bool has_ended(pid_t pid);

/* Between these, what goes to stderr is kept. The result lasts until the next call. */
void capture_stderr(void);
const char *captured_stderr(void);
