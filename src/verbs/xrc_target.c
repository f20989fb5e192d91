#include "verbs/xrc_target.h"

#include "util/log.h"
#include "verbs/rpc_calls.h"

#include <stdlib.h>

struct target {
	struct vb_qp qp;
	struct vb_pd pd; /* a formality: the SRQ that a request names supplies the domain */
	struct vb_list holders;
};

/* A handle, as the QP's process knows it. */
struct holder {
	struct vb_list link;
	vb_process_id process;
	uint32_t handle;
	uint32_t events; /* that it has yet to fetch */
};

/* The QP's side. */

static struct target *target_of(struct vb_qp *qp)
{
	if (!qp || qp->type != IBV_QPT_XRC_RECV || qp->shared->stands_for)
		return NULL;
	return vb_container_of(qp, struct target, qp);
}

static void end_if_unheld(struct target *target)
{
	if (!vb_list_empty(&target->holders))
		return;
	vb_qp_fini(&target->qp);
	free(target);
}

static int add_holder(struct target *target, vb_process_id process, uint32_t handle)
{
	struct holder *holder = malloc(sizeof(*holder));

	if (!holder)
		return -ENOMEM;
	*holder = (struct holder){ .process = process, .handle = handle };
	vb_list_append(&target->holders, &holder->link);
	return 0;
}

static struct holder *find_holder(struct target *target, uint32_t handle)
{
	vb_list_for_each(node, &target->holders) {
		struct holder *holder = vb_container_of(node, struct holder, link);

		if (holder->handle == handle)
			return holder;
	}
	return NULL;
}

static void remove_holder(struct holder *holder)
{
	vb_list_remove(&holder->link);
	free(holder);
}

int vb_xrc_target_answer(struct vb_device *device, vb_process_id asker, struct vb_rpc_call *call)
{
	struct target *target = target_of(vb_hca_find_qp(&device->nic.hca, call->qp.qpn));
	struct holder *holder = target ? find_holder(target, call->handle) : NULL;

	if (call->type == VB_ASK_TO_OPEN_QP) {
		if (!target || target->qp.shared->xrcd != call->qp.domain)
			return -EINVAL;
		vb_qp_query(&target->qp, &call->qp.attr);
		return add_holder(target, asker, call->handle);
	}
	if (!holder)
		return -ESRCH;
	if (call->type == VB_ASK_TO_MODIFY_QP)
		return vb_qp_modify(&target->qp, &call->qp.attr, call->qp.mask);
	if (call->type == VB_ASK_TO_QUERY_QP) {
		vb_qp_query(&target->qp, &call->qp.attr);
	} else if (call->type == VB_ASK_FOR_QP_EVENTS) {
		call->qp.events = holder->events;
		holder->events = 0;
	} else {
		remove_holder(holder);
		end_if_unheld(target);
	}
	return 0;
}

void vb_xrc_target_announce(struct vb_device *device, const struct vb_event *event)
{
	vb_list_for_each(node, &vb_container_of(event->qp, struct target, qp)->holders) {
		struct holder *holder = vb_container_of(node, struct holder, link);

		holder->events |= UINT32_C(1) << event->type;
		vb_ipc_nudge(device->nic.ipc, holder->process);
	}
}

/* Those of processes that have gone, or all. */
static void drop_holders(struct vb_device *device, bool all)
{
	for (uint32_t slot = 0; slot < device->nic.hca.qp_slots.used; slot++) {
		struct target *target = target_of(device->nic.hca.qps[slot]);

		if (!target)
			continue;
		vb_list_for_each_safe(node, &target->holders) {
			struct holder *holder = vb_container_of(node, struct holder, link);

			if (all || !vb_host_alive(device->nic.host, holder->process))
				remove_holder(holder);
		}
		end_if_unheld(target);
	}
}

void vb_xrc_targets_end(struct vb_device *device)
{
	drop_holders(device, true);
}

/* A handle's side. */

static int ask(struct vb_verbs_qp *handle, enum vb_rpc_call_type type, struct vb_rpc_call *call)
{
	call->type = type;
	call->handle = handle->object.handle;
	call->qp.qpn = handle->ibv.qp_num;
	call->qp.domain = handle->xrcd->domain;
	return vb_ask(handle->object.device, handle->owner, call);
}

int vb_xrc_target_open(struct vb_verbs_qp *handle, uint32_t qpn)
{
	struct vb_rpc_call call = { 0 };
	int err;

	handle->ibv.qp_num = qpn;
	handle->owner = vb_load(&handle->object.device->nic.host->processes[vb_qpn_slot(qpn)].id);
	err = ask(handle, VB_ASK_TO_OPEN_QP, &call);
	if (err == -ESRCH || err == -EINVAL)
		return vb_refuse(EINVAL, "the XRC domain has no receiving QP %#x", qpn);
	handle->ibv.state = call.qp.attr.qp_state;
	return err;
}

int vb_xrc_target_create(struct vb_verbs_qp *handle)
{
	struct vb_qp_attr attr = { .type = IBV_QPT_XRC_RECV, .xrcd = handle->xrcd->domain };
	struct target *target = malloc(sizeof(*target));
	int err;

	if (!target)
		return -ENOMEM;
	vb_list_init(&target->holders);
	vb_pd_init(&target->pd, &handle->object.device->nic.hca, 0);
	err = vb_qp_init(&target->qp, &target->pd, &attr);
	if (err) {
		free(target);
		return err;
	}
	err = vb_xrc_target_open(handle, target->qp.qpn);
	end_if_unheld(target);
	return err;
}

void vb_xrc_target_close(struct vb_verbs_qp *handle)
{
	ask(handle, VB_ASK_TO_CLOSE_QP, &(struct vb_rpc_call){ 0 });
}

int vb_xrc_target_modify(struct vb_verbs_qp *handle, const struct ibv_qp_attr *attr, int mask)
{
	struct vb_rpc_call call = { .qp.mask = mask };
	int err;

	/* A program from before `rate_limit` has no room for it. */
	memcpy(&call.qp.attr, attr, offsetof(struct ibv_qp_attr, rate_limit));
	err = ask(handle, VB_ASK_TO_MODIFY_QP, &call);
	return err == -ESRCH ? -EIO : err;
}

int vb_xrc_target_query(struct vb_verbs_qp *handle, struct ibv_qp_attr *attr)
{
	struct vb_rpc_call call = { 0 };
	int err = ask(handle, VB_ASK_TO_QUERY_QP, &call);

	*attr = call.qp.attr;
	return err == -ESRCH ? -EIO : err;
}

static void fetch_events(struct vb_verbs_qp *handle)
{
	struct vb_rpc_call call = { 0 };

	if (ask(handle, VB_ASK_FOR_QP_EVENTS, &call) == -ESRCH) {
		handle->owner = 0;
		call.qp.events = UINT32_C(1) << IBV_EVENT_QP_FATAL;
	}
	for (uint32_t events = call.qp.events; events; events &= events - 1) {
		struct ibv_async_event event = {
			.element.qp = &handle->ibv,
			.event_type = (enum ibv_event_type)__builtin_ctz(events),
		};

		vb_events_enqueue(handle->object.context, &handle->object, event);
	}
}

void vb_xrc_targets_process_events(struct vb_device *device, bool nudged)
{
	drop_holders(device, false);
	vb_list_for_each(member, vb_contexts()) {
		vb_list_for_each(node, &vb_container_of(member, struct vb_context, link)->objects) {
			struct vb_object *object = vb_container_of(node, struct vb_object, link);
			vb_process_id owner =
				object->type == VB_OBJECT_QP ? vb_qp_of(object->memory)->owner : 0;

			if (owner && object->device == device &&
			    (nudged || !vb_host_alive(device->nic.host, owner)))
				fetch_events(object->memory);
		}
	}
}
