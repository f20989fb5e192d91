/*
 * Reaching a fabric's shared block.
 *
 * The block is a file in /dev/shm that is named after the user and a key: the fault file's real
 * path, or the runtime directory for a fabric that `verbena fault` made. So hubs find it whatever
 * their directory or network namespace. The first to come formats it, and the last to go removes
 * it.
 */
#pragma once

#include "fabric/fabric.h"
#include "hub/protocol/client.h"

enum vb_faults_call {
	/* Replies with the block's descriptor, or -ENOENT if the host is in no fabric. */
	VB_FAULTS_FETCH = VB_SERVICE_FAULTS,
	/* The same, but a host with programs and no fabric gets a healthy one. */
	VB_FAULTS_PROVIDE,
	/* The plan has changed: act now, and not at the next look. */
	VB_FAULTS_REFRESH,
};

struct vb_fabric_block {
	uint64_t layout;     /* tells apart builds that cannot share it */
	uint64_t digest;     /* of the plan that it began with */
	char file[PATH_MAX]; /* empty if there is no fault file */
	struct vb_fabric_shared shared;
};

#define VB_FABRIC_LAYOUT (UINT64_C(1) << 32 | sizeof(struct vb_fabric_block))

/* The descriptor stays open for locking. Closing any other copy of it would drop the locks. */
struct vb_fabric_file {
	int fd;
	struct vb_fabric_block *block; /* NULL unless open */
};

/* Errors are negative errnos, and are not reported. */

/* `call` is VB_FAULTS_FETCH or VB_FAULTS_PROVIDE. */
int vb_fabric_file_fetch(struct vb_fabric_file *file, struct vb_hub_client *client, uint32_t call);

/* -ENOENT unless a hub is in the fabric. */
int vb_fabric_file_find(struct vb_fabric_file *file, const char *key);
void vb_fabric_file_close(struct vb_fabric_file *file);

/* Shuts out other processes that would change the plan. It waits a second at most. */
int vb_fabric_file_lock(const struct vb_fabric_file *file);
void vb_fabric_file_unlock(const struct vb_fabric_file *file);

/* For hubs. Returns with the lock held: 1 if the block is new and zeroed, 0 if it is in use. */
int vb_fabric_file_join(struct vb_fabric_file *file, const char *key);

/* For hubs, with the lock held. It closes the file. */
void vb_fabric_file_leave(struct vb_fabric_file *file, const char *key);

uint64_t vb_fabric_hash(const void *bytes, size_t length);
