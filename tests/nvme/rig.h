/*
 * A real `verbena nvme serve` in another process, and hosts that can send it anything at all.
 * Every function asserts that it worked. Programs that use it run under run.sh.
 */
#pragma once

#include "nvme/host/operations.h"
#include "util/random.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/types.h>

#include <cmocka.h>

#define RIG_NQN "nqn.2026-01.com.example:disks"
#define RIG_HOST_NQN "nqn.2026-01.com.example:host"
#define RIG_DISK_SIZE (8 << 20)
#define RIG_BLOCK 512
#define RIG_BLOCKS (RIG_DISK_SIZE / RIG_BLOCK)
#define RIG_BUFFER_SIZE (2 << 20)
#define RIG_PATIENCE (30 * VB_SECOND)

/* The two namespaces: the target reaches the first through io_uring, and the second directly. */
#define RIG_ON_DISK 1
#define RIG_IN_MEMORY 2

struct rig_refusal {
	long call; /* a system call that fails in the target, */
	int err;   /* with this errno; 0 ends the list */
};

struct rig {
	char paths[2][PATH_MAX];
	char address[64];
	char other_address[64]; /* for a test that gives the target a second --listen */
	const char *options[4]; /* more of them for the target */
	struct rig_refusal refusals[4];
	pid_t pid;

	struct vb_nvme_region memory; /* of `raw` */
	struct vb_nvme_session raw;
	struct vb_nvme_host *host;
	uint8_t *data; /* the buffer of whichever was connected last */
	struct vb_nvme_completion last;
};

/* cmocka fixtures. The first makes empty disks; the second also starts a target and rig_open. */
int rig_make(void **state);
int rig_make_open(void **state);
int rig_free(void **state);

#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_make, rig_free)
#define RIG_OPEN_TEST(test) cmocka_unit_test_setup_teardown(test, rig_make_open, rig_free)

/* Starts the target, and waits until it listens. */
void rig_start(struct rig *rig);
/* Returns the exit status, or -1 for a death by the signal. */
int rig_stop(struct rig *rig, int signal_number);

struct vb_nvme_options rig_options(const struct rig *rig);

/* Prepares `raw` without connecting it. */
void rig_init(struct rig *rig);
/* Connects `raw`, with an I/O queue. */
void rig_open(struct rig *rig);
/* Each runs an operation of `raw` to its end, and returns its result. */
int rig_open_io(struct rig *rig, uint32_t depth);
int rig_shut_down(struct rig *rig);
/* Connects `host`. */
void rig_connect(struct rig *rig, struct vb_nvme_options options);

/* Each opens an RDMA connection, and sends nothing on it. The first returns a negative errno. */
int rig_dial(struct rig *rig, struct vb_nvme_link *link, struct vb_nvme_cm_request request);
void rig_link(struct rig *rig, struct vb_nvme_link *link, uint16_t qid);

/* Unless the command has a descriptor, it gets a keyed one for `length` bytes of `data`. */
void rig_send(struct rig *rig, struct vb_nvme_link *link, struct vb_nvme_command command,
	      uint32_t length);
/* Returns the status, and keeps the completion in `last`. */
uint16_t rig_receive(struct rig *rig, struct vb_nvme_link *link);
uint16_t rig_call(struct rig *rig, struct vb_nvme_link *link, struct vb_nvme_command command,
		  uint32_t length);
uint16_t rig_admin(struct rig *rig, struct vb_nvme_command command, uint32_t length);
uint64_t rig_result(const struct rig *rig);

/* Waits until the target has closed the link. */
void rig_await_close(struct vb_nvme_link *link);

struct vb_nvme_command rig_blocks(uint8_t opcode, uint32_t nsid, uint64_t lba, uint32_t blocks);
/* Sends that on the I/O queue, with as much data as it calls for. */
uint16_t rig_io(struct rig *rig, uint8_t opcode, uint32_t nsid, uint64_t lba, uint32_t blocks);
uint16_t rig_get_log(struct rig *rig, uint8_t id, uint32_t length);
uint16_t rig_set_feature(struct rig *rig, uint32_t id, uint32_t value);

/* One I/O through `host`, at the start of its buffer. */
int rig_execute(struct rig *rig, enum vb_nvme_op op, uint32_t nsid, uint64_t lba, uint32_t blocks);

void rig_fill(void *data, size_t size, uint64_t seed);
/* Compares the backing file with `data`, or with zeroes if that is NULL. */
void rig_check_file(const struct rig *rig, uint32_t nsid, uint64_t lba, const void *data,
		    size_t size);

/* Runs `verbena` with these words, which a shell splits. */
void rig_verbena(const char *format, ...) VB_PRINTF(1, 2);

/* A number from the target's /proc/PID/status, such as "Threads". */
long rig_status(const struct rig *rig, const char *name);
