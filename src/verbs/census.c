#include "verbs/census.h"

#include "hub/protocol/nldev.h"
#include "verbs/sharing.h"

#include <stdlib.h>

struct census_form {
	struct vb_device *device;
	uint32_t count;
	struct vb_census_page page;
};

static void hand_in(struct census_form *form, bool last)
{
	struct vb_call call = { .type = VB_NLDEV_ANSWER_CENSUS,
				.request = &form->page,
				.request_size = offsetof(struct vb_census_page, resources) +
						form->count * sizeof(struct vb_resource) };

	form->page.last = last;
	vb_hub_client_call(form->device->nic.client, &call);
	form->page.first = false;
	form->count = 0;
}

static void add(struct census_form *form, struct vb_resource resource)
{
	form->page.resources[form->count++] = resource;
	if (form->count == VB_CENSUS_PAGE)
		hand_in(form, false);
}

static void add_qp(struct census_form *form, struct vb_qp *qp)
{
	uint32_t srq =
		qp->srq ? vb_container_of(qp->srq, struct vb_verbs_srq, srq)->object.handle : 0;

	add(form, (struct vb_resource){ .kind = VB_RESOURCE_QP,
					.type = (uint8_t)qp->type,
					.state = (uint8_t)vb_qp_state(qp),
					.has_srq = qp->srq != NULL,
					.srq = srq,
					.number = qp->qpn,
					.parent = qp->shared->pd,
					.remote_qpn = qp->attr.dest_qp_num,
					.rq_psn = qp->attr.rq_psn,
					.sq_psn = qp->attr.sq_psn });
}

/* Returns false for a kind that Linux does not list, or that is listed in another way. */
static bool describe(const struct vb_object *object, struct vb_resource *resource)
{
	int shared_kind = object->sharing ? (int)object->sharing->kind : -1;

	if (shared_kind == VB_SHARED_PD) {
		const struct vb_verbs_pd *pd = object->memory;

		resource->kind = VB_RESOURCE_PD;
		resource->users = pd->own.users + pd->users;
	} else if (shared_kind == VB_SHARED_REGION) {
		const struct ibv_mr *mr = object->memory;

		resource->kind = VB_RESOURCE_MR;
		resource->parent = mr->pd->handle;
		resource->size = mr->length;
	} else if (object->type == VB_OBJECT_CQ) {
		resource->kind = VB_RESOURCE_CQ;
		resource->users = vb_cq_of(object->memory)->cq.users;
		resource->size = vb_cq_of(object->memory)->cq.capacity;
	} else if (object->type == VB_OBJECT_SRQ) {
		resource->kind = VB_RESOURCE_SRQ;
		resource->type = vb_srq_of(object->memory)->xrcd ? IBV_SRQT_XRC : IBV_SRQT_BASIC;
		resource->parent = vb_srq_of(object->memory)->srq.pd->id;
	} else {
		return false;
	}
	return true;
}

static void add_context(struct census_form *form, struct vb_context *context)
{
	uint32_t number = (uint32_t)context->identity;

	add(form, (struct vb_resource){ .kind = VB_RESOURCE_CTX, .number = number });
	vb_list_for_each(node, &context->objects) {
		const struct vb_object *object = vb_container_of(node, struct vb_object, link);
		struct vb_resource resource = { .number = object->handle, .parent = number };

		if (!object->imported && describe(object, &resource))
			add(form, resource);
	}
}

void vb_census_answer(struct vb_device *device, uint32_t census, struct vb_list *contexts)
{
	const struct vb_hca *hca = &device->nic.hca;
	struct census_form *form = calloc(1, sizeof(*form));

	if (!form)
		return;
	form->device = device;
	form->page.census = census;
	form->page.first = true;
	vb_list_for_each(node, contexts) {
		struct vb_context *context = vb_container_of(node, struct vb_context, link);

		if (context->device == device)
			add_context(form, context);
	}
	for (uint32_t slot = 0; slot < hca->qp_slots.used; slot++) {
		struct vb_qp *qp = hca->qps[slot];

		if (qp && qp->type != (enum ibv_qp_type)VB_QPT_XRC_SRQ && !qp->shared->stands_for)
			add_qp(form, qp);
	}
	hand_in(form, true);
	free(form);
}
