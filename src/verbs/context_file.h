/* A context's cmd_fd is a file that lists the processes which have it. Under the device's lock. */
#pragma once

#include "verbs/objects.h"

struct vb_context_file {
	uint64_t host; /* vb_host.identity */
	_Atomic vb_process_id members[VB_SLOTS];
};

/* These three need no lock. A new cmd_fd, or a negative errno. */
int vb_context_file_create(void);
/* Sets the context's `file` and `identity` from its cmd_fd. */
int vb_context_file_map(struct vb_context *context);
void vb_context_file_unmap(struct vb_context *context);

/* Lists this process in the context's file. False if the file is another hub's. */
bool vb_context_file_join(struct vb_context *context, bool is_new);
void vb_context_file_leave(struct vb_context *context);

/* Whether it is of this device and hub. */
bool vb_context_file_is_ours(const struct vb_context *context);
