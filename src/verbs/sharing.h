/*
 * Imported contexts and objects. Each process that has a context keeps its own record of an object,
 * under the same handle, and they agree by asking each other. Under the device's lock.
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

/* Looks for an object in every process that has the context. -ENOENT if there is none. */
int vb_sharing_find(const struct vb_context *context, const struct vb_sharing *sharing,
		    uint32_t handle, struct vb_description *description);

/* Makes `object`, which has been added, a record of the one with that handle. */
void vb_sharing_adopt(struct vb_object *object, const struct vb_sharing *sharing, uint32_t handle);

/* Ends the object for all its records, unless one of them is in use. */
int vb_sharing_end(struct vb_object *object);
