/*
 * What a power cut needs: the old contents of each block that has changed since it was last made
 * durable. They lie in nameless scratch files, so the disk's own file stays an ordinary image, and
 * memory does not grow. The log's lock serializes all changes to its disk.
 */
#pragma once

#include "nvme/target/disk.h"

/* Sets `disk->undo`. Returns 0, or a negative errno after a message. */
int vb_nvme_undo_open(struct vb_nvme_disk *disk);

/* Harmless for a disk that has no log. */
void vb_nvme_undo_close(struct vb_nvme_disk *disk);

/* Carries out an operation other than a read, and keeps the log in step with it. */
void vb_nvme_undo_run(struct vb_nvme_disk_op *op);

/* Puts the old contents back. Returns their number of bytes, or a negative errno. */
int64_t vb_nvme_undo_roll_back(struct vb_nvme_disk *disk);
