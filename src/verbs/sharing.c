#include "verbs/sharing.h"

#include "util/log.h"
#include "verbs/context_file.h"

static int answer_for(struct vb_object *object, struct vb_rpc_call *call)
{
	const struct vb_sharing *sharing = object->sharing;
	int err;

	if (call->type == VB_ASK_DESCRIPTION)
		return sharing->describe(object, &call->object.description) ? 0 : -ENOENT;
	if (call->type == VB_ASK_IF_UNUSED)
		return sharing->is_used(object) ? -EBUSY : 0;
	err = sharing->end ? sharing->end(object) : 0;
	if (!err) {
		object->handle = 0;
		object->shared = false;
	}
	return err;
}

/* Several records answer as one: any refusal stands, and else any success. */
static int combine(int so_far, int result)
{
	return so_far == -ENOENT || (!so_far && result != -ENOENT) ? result : so_far;
}

int vb_sharing_answer(struct vb_rpc_call *call)
{
	int result = -ENOENT;

	vb_list_for_each(member, vb_contexts()) {
		struct vb_context *context = vb_container_of(member, struct vb_context, link);

		if (context->identity != call->object.context)
			continue;
		vb_list_for_each(node, &context->objects) {
			struct vb_object *object = vb_container_of(node, struct vb_object, link);

			if (object->handle == call->handle && object->sharing &&
			    object->sharing->kind == call->object.kind)
				result = combine(result, answer_for(object, call));
		}
	}
	return result;
}

static int ask_all(const struct vb_context *context, struct vb_rpc_call *call)
{
	struct vb_device *device = context->device;
	bool describing = call->type == VB_ASK_DESCRIPTION;
	/* Whoever has a PD must come to know of every other process that does. */
	bool joins_domain = describing && call->object.kind == VB_SHARED_PD;
	int result = vb_sharing_answer(call);

	if (!vb_context_file_is_ours(context))
		return result;
	for (size_t slot = 0; slot < VB_SLOTS && (!result || result == -ENOENT); slot++) {
		vb_process_id member = context->file->members[slot];
		int err;

		if (describing && !joins_domain && !result)
			break;
		err = member == device->nic.hca.mem_ref.self ? -ESRCH
							     : vb_ask(device, member, call);
		if (!err && joins_domain)
			vb_ipc_add_pd_peer(device->nic.ipc, member);
		if (err != -ESRCH)
			result = combine(result, err);
	}
	return result;
}

int vb_sharing_find(const struct vb_context *context, const struct vb_sharing *sharing,
		    uint32_t handle, struct vb_description *description)
{
	struct vb_rpc_call call = {
		.type = VB_ASK_DESCRIPTION,
		.handle = handle,
		.object = { .context = context->identity, .kind = sharing->kind },
	};
	int err = handle ? ask_all(context, &call) : -ENOENT;

	*description = call.object.description;
	if (err == -ENOENT)
		return vb_refuse(ENOENT, "the context has no such object with handle %u", handle);
	return err;
}

void vb_sharing_adopt(struct vb_object *object, const struct vb_sharing *sharing, uint32_t handle)
{
	object->handle = handle;
	object->sharing = sharing;
	object->imported = object->shared = true;
}

int vb_sharing_end(struct vb_object *object)
{
	struct vb_rpc_call call = {
		.type = VB_ASK_IF_UNUSED,
		.handle = object->handle,
		.object = { .context = object->context->identity, .kind = object->sharing->kind },
	};
	int err = ask_all(object->context, &call);

	if (err == -EBUSY)
		return vb_refuse(EBUSY, "the object with handle %u is still in use",
				 object->handle);
	call.type = VB_ASK_TO_END;
	return err ? err : ask_all(object->context, &call);
}
