/* The paths at which programs look for RDMA devices, and where they really lead. */
#pragma once

#include "hub/protocol/client.h"

#define VB_CM_DEVICE_PATH "/dev/infiniband/rdma_cm"

/* What a hook is about to do with a path. */
enum vb_path_use {
	VB_PATH_LOOK,  /* at the file or directory itself */
	VB_PATH_ENTER, /* a directory, below which relative paths will follow */
	VB_PATH_WRITE,
};

/* A path that has been led into the hub's tree, which stays until vb_path_release. */
struct vb_detour {
	struct vb_hub_client *client;
	char seen[PATH_MAX]; /* the path that the program sees, in its simplest form */
	char real[PATH_MAX];
};

/* Quick, and safe in a signal handler. `path` may be NULL. */
bool vb_path_is_ours(const char *path);

/* For a path that is ours. NULL, with errno set, on failure. */
struct vb_detour *vb_path_detour(const char *path, enum vb_path_use use);

/* Leaves errno alone. */
void vb_path_release(struct vb_detour *detour);

/* The body of a hook with a parameter `path`: returns `call`, with `path` led to the real file. */
#define VB_RETURN_DETOURED(use, failure, call)                                                     \
	do {                                                                                       \
		struct vb_detour *detour = NULL;                                                   \
                                                                                                   \
		if (vb_unlikely(vb_path_is_ours(path))) {                                          \
			detour = vb_path_detour(path, use);                                        \
			if (!detour)                                                               \
				return failure;                                                    \
			path = detour->real;                                                       \
		}                                                                                  \
		__auto_type result = call;                                                         \
		if (detour)                                                                        \
			vb_path_release(detour);                                                   \
		return result;                                                                     \
	} while (0)
