/*
 * Imported contexts and objects. A context's cmd_fd is a file that lists the processes which have
 * it. Each of them keeps its own record of an object, under the same handle, and they agree by
 * asking each other. Under the device's lock unless noted.
 */
#pragma once

#include "verbs/rpc_calls.h"

/* How a kind of object answers. */
struct vb_sharing {
	enum vb_shared_kind kind;
	/* False if this record cannot speak for the object. */
	bool (*describe)(struct vb_object *object, struct vb_description *description);
	bool (*is_used)(const struct vb_object *object);
	/* Optional. The record stays afterwards, for the program to unimport. */
	int (*end)(struct vb_object *object);
};

/* These three need no lock. A new cmd_fd, or a negative errno. */
int vb_sharing_create_file(void);
/* Sets the context's `file` and `identity` from its cmd_fd. */
int vb_sharing_map_file(struct vb_context *context);
void vb_sharing_unmap_file(struct vb_context *context);

/* Lists this process in the context's file. False if the file is another hub's. */
bool vb_sharing_join(struct vb_context *context, bool is_new);
void vb_sharing_leave(struct vb_context *context);

/* Looks for an object in every process that has the context. -ENOENT if there is none. */
int vb_sharing_find(const struct vb_context *context, const struct vb_sharing *sharing,
		    uint32_t handle, struct vb_description *description);

/* Makes `object`, which has been added, a record of the one with that handle. */
void vb_sharing_adopt(struct vb_object *object, const struct vb_sharing *sharing, uint32_t handle);

/* Ends the object for all its records, unless one of them is in use. */
int vb_sharing_end(struct vb_object *object);

/* Takes the lock itself. Drops a record that is not the object's own, or that has been ended. */
void vb_sharing_unimport(struct vb_object *object);
