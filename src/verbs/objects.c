/* What all objects have in common: handles, and going with their context. */
#include "verbs/sharing.h"

#include "util/log.h"

#include <stdlib.h>

void *vb_object_begin(struct ibv_context *context, const char *verb, size_t size)
{
	void *memory = calloc(1, size);
	int err = memory ? vb_context_lock(context, verb) : -ENOMEM;

	if (!err)
		return memory;
	free(memory);
	return vb_null_with_errno(err);
}

void *vb_object_finish(struct ibv_context *context, void *memory, int err)
{
	vb_verb_unlock(vb_context_of(context)->device);
	if (!err)
		return memory;
	free(memory);
	return vb_null_with_errno(err);
}

uint32_t vb_object_add(struct vb_object *object, struct ibv_context *context, void *memory,
		       int (*destroy)(struct vb_object *))
{
	struct vb_device *device = vb_context_of(context)->device;

	*object = (struct vb_object){
		.context = vb_context_of(context),
		.device = device,
		.destroy = destroy,
		.memory = memory,
	};
	while (!object->handle)
		object->handle = atomic_fetch_add(&device->nic.host->handles, 1);
	vb_list_append(&object->context->objects, &object->link);
	return object->handle;
}

int vb_object_drop(struct vb_object *object)
{
	int err = object->destroy(object);

	if (!err) {
		vb_events_forget(object->context, object);
		vb_list_remove(&object->link);
	}
	return err;
}

static int end_object(struct vb_object *object)
{
	struct vb_loop *loop = object->device->nic.loop;
	int err;

	vb_loop_lock(loop);
	err = object->shared ? vb_sharing_end(object) : 0;
	if (!err)
		err = vb_object_drop(object);
	vb_loop_unlock(loop);
	return err;
}

int vb_object_release(struct vb_object *object, const char *verb, uint32_t handle)
{
	struct vb_device *device = object->device;
	int err;

	if (handle != object->handle)
		return vb_refuse(ENOENT, "%s: there is no object with handle %u", verb, handle);
	/* It is the parent's, and others that the child has inherited may point to it. */
	if (device->nic.inherited) {
		object->memory = NULL;
		return 0;
	}
	err = vb_verb_check(device, verb);
	if (err)
		return err;
	return vb_checking ? vb_check_destroy(object, verb, end_object) : end_object(object);
}

int vb_object_destroy(struct vb_object *object, const char *verb, uint32_t handle)
{
	int err = vb_object_release(object, verb, handle);

	if (!err)
		free(object->memory);
	return vb_positive_errno(err);
}

void vb_object_unimport(struct vb_object *object)
{
	struct vb_device *device = object->device;
	bool dropped;

	if (device->nic.inherited)
		return;
	vb_loop_lock(device->nic.loop);
	dropped = (object->imported || !object->handle) && vb_object_drop(object) == 0;
	vb_loop_unlock(device->nic.loop);
	if (dropped)
		free(object->memory);
}

void vb_objects_destroy_all(struct vb_context *context)
{
	bool progress = true;

	/* Newest first is nearly always an order that works; a later round gets the rest. */
	while (progress) {
		progress = false;
		for (struct vb_list *node = context->objects.prev, *prev; node != &context->objects;
		     node = prev) {
			struct vb_object *object = vb_container_of(node, struct vb_object, link);

			prev = node->prev;
			if (vb_object_drop(object) == 0) {
				free(object->memory);
				progress = true;
			}
		}
	}
}
