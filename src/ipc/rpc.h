/*
 * Calls from one process to another, which must be running. The caller writes a letter in its own
 * segment and waits; the other answers in place. Within shm/, and under the device's lock.
 */
#pragma once

#include "ipc/peer.h"

#define VB_LETTER_BYTES 65024

/* For a process that has begun to answer, or that the caller cannot do without. */
#define VB_LAST_PATIENCE_US 5000000

/* Where to write a letter of this kind, and to read its answer. NULL if there is no memory. */
void *vb_mailbox_letter(struct vb_shm *shm, enum vb_letter_kind kind);

/*
 * Returns 0 once it has been answered; -ESRCH if the peer is dead, -EAGAIN if it has not begun
 * within `patience_us`, or -ETIMEDOUT if it has begun and stopped.
 */
int vb_mailbox_call(struct vb_shm_peer *peer, enum vb_letter_kind kind, uint32_t patience_us);

/* Answers the letters that other processes are waiting on. */
void vb_mailbox_serve(struct vb_shm *shm);
