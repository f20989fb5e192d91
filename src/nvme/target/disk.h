/* The file or block device behind a namespace. It holds the blocks and nothing else. */
#pragma once

#include "nvme/target/stats.h"
#include "nvme/target/target.h"

#define VB_NVME_MAX_DISK_BLOCK 4096

struct vb_nvme_disk {
	int fd;
	char *path; /* absolute: the disk's identity derives from it */
	struct vb_nvme_uuid uuid;
	unsigned block_shift;
	_Atomic uint64_t blocks;
	bool read_only;
	bool is_device; /* opened with O_DIRECT */
	bool in_memory; /* reads and writes never wait for hardware */
	bool has_holes; /* deallocated blocks read as zeroes */
	/* The kernel reports a failed write-back once and drops the pages, so it is kept here. */
	atomic_bool lost_writes;
	struct vb_nvme_undo *undo; /* NULL unless its power can be cut */
	uint64_t rolled_back;	   /* bytes, by the last power cut */
	struct vb_nvme_stats stats;
};

/* Returns 0, or a negative errno after a message. */
int vb_nvme_disk_open(struct vb_nvme_disk *disk, const char *path,
		      const struct vb_nvme_target_config *config);

/* Keeps other writers away, unless the disk is read-only. Errors as above. */
int vb_nvme_disk_lock(struct vb_nvme_disk *disk);

/* Syncs first. Errors as above. */
int vb_nvme_disk_close(struct vb_nvme_disk *disk);

/* Looks at the size again. Returns whether it has changed. */
bool vb_nvme_disk_resize(struct vb_nvme_disk *disk);

enum vb_nvme_disk_verb {
	VB_NVME_DISK_READ,
	VB_NVME_DISK_WRITE,
	VB_NVME_DISK_WRITE_THROUGH,
	VB_NVME_DISK_SYNC,
	VB_NVME_DISK_COMMIT, /* a sync that promises only its own range */
	VB_NVME_DISK_ZERO,
	VB_NVME_DISK_PUNCH,
	VB_NVME_DISK_DISCARD, /* devices only */
};

/* One system call's worth of work. */
struct vb_nvme_disk_op {
	enum vb_nvme_disk_verb verb;
	struct vb_nvme_disk *disk;
	uint8_t *data;
	uint64_t offset, length;
	int result; /* bytes moved, or a negative errno */
};

static inline bool vb_nvme_disk_op_syncs(const struct vb_nvme_disk_op *op)
{
	return op->verb == VB_NVME_DISK_SYNC || op->verb == VB_NVME_DISK_COMMIT;
}

/* For VB_NVME_DISK_ZERO and VB_NVME_DISK_PUNCH. */
int vb_nvme_disk_fallocate_mode(const struct vb_nvme_disk_op *op);

/* Makes the system call, and sets `result`. */
void vb_nvme_disk_run(struct vb_nvme_disk_op *op);
