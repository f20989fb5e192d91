/* Protection, parent, thread and XRC domains. */
#include "util/log.h"
#include "verbs/exports.h"
#include "verbs/sharing.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Every verb is safe from any thread, so a thread domain has nothing to switch off. */
struct vb_verbs_td {
	struct ibv_td ibv;
	struct vb_object object;
	uint32_t users;
};

static bool pd_is_used(const struct vb_object *object)
{
	const struct vb_verbs_pd *pd = object->memory;

	return pd->own.users || pd->users;
}

static int destroy_pd(struct vb_object *object)
{
	struct vb_verbs_pd *pd = object->memory;

	if (pd_is_used(object))
		return vb_refuse(EBUSY, "a PD is still used by %u objects",
				 pd->own.users + pd->users);
	object->device->nic.hca.pd_count--;
	return 0;
}

/* A PD is nothing but its handle, so every record of it is as good as the first. */
static bool describe_pd(struct vb_object *object, struct vb_description *description VB_UNUSED)
{
	object->shared = true;
	return true;
}

static const struct vb_sharing pd_sharing = { VB_SHARED_PD, describe_pd, pd_is_used, NULL };

static void init_pd(struct vb_verbs_pd *pd, struct ibv_context *context)
{
	pd->ibv = (struct ibv_pd){ context, pd->object.handle };
	pd->pd = &pd->own;
	pd->object.device->nic.hca.pd_count++;
	vb_pd_init(pd->pd, &pd->object.device->nic.hca, pd->object.handle);
	pd->pd->context = pd->object.context->identity;
}

VB_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct vb_verbs_pd *pd = vb_object_begin(context, __func__, sizeof(*pd));

	if (!pd)
		return NULL;
	if (vb_context_of(context)->device->nic.hca.pd_count >= VB_MAX_PDS)
		return vb_object_finish(context, pd,
					vb_refuse(ENOMEM, "all %d PDs are in use", VB_MAX_PDS));
	vb_object_add(&pd->object, context, pd, destroy_pd);
	pd->object.sharing = &pd_sharing;
	init_pd(pd, context);
	return vb_object_finish(context, pd, 0);
}

VB_EXPORT int ibv_dealloc_pd(struct ibv_pd *ibv)
{
	return vb_object_destroy(&vb_pd_of(ibv)->object, __func__, ibv->handle);
}

VB_EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t handle)
{
	struct vb_verbs_pd *pd = vb_object_begin(context, __func__, sizeof(*pd));
	struct vb_description description;
	int err;

	if (!pd)
		return NULL;
	err = vb_sharing_find(vb_context_of(context), &pd_sharing, handle, &description);
	if (!err) {
		vb_object_add(&pd->object, context, pd, destroy_pd);
		vb_sharing_adopt(&pd->object, &pd_sharing, handle);
		init_pd(pd, context);
	}
	return vb_object_finish(context, pd, err);
}

VB_EXPORT void ibv_unimport_pd(struct ibv_pd *ibv)
{
	vb_object_unimport(&vb_pd_of(ibv)->object);
}

static int destroy_parent_domain(struct vb_object *object)
{
	struct vb_verbs_pd *pd = object->memory;

	if (pd->users)
		return vb_refuse(EBUSY, "a parent domain is still used by %u CQs", pd->users);
	if (pd->td)
		pd->td->users--;
	pd->pd->users--;
	return 0;
}

/* Queues must lie in memory that peers can map, so a program's allocators are never asked. */
static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	const uint32_t known =
		IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
	struct vb_verbs_pd *pd = vb_object_begin(context, "ibv_alloc_parent_domain", sizeof(*pd));

	if (!pd)
		return NULL;
	if ((attr->comp_mask & ~known) || !VB_IS_VALID_IN(vb_pd_of(attr->pd), context) ||
	    (attr->td &&
	     !vb_object_is_of(&((struct vb_verbs_td *)attr->td)->object, vb_context_of(context))))
		return vb_object_finish(context, pd, -EINVAL);
	vb_object_add(&pd->object, context, pd, destroy_parent_domain);
	/* It answers to the handle of the PD that it stands for. */
	pd->object.handle = attr->pd->handle;
	pd->ibv = (struct ibv_pd){ context, attr->pd->handle };
	pd->pd = vb_pd_of(attr->pd)->pd;
	pd->pd->users++;
	pd->td = (struct vb_verbs_td *)attr->td;
	if (pd->td)
		pd->td->users++;
	return vb_object_finish(context, pd, 0);
}

static int destroy_td(struct vb_object *object)
{
	return ((struct vb_verbs_td *)object->memory)->users ? -EBUSY : 0;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct vb_verbs_td *td = vb_object_begin(context, "ibv_alloc_td", sizeof(*td));

	if (!td)
		return NULL;
	if (attr->comp_mask)
		return vb_object_finish(context, td, -EINVAL);
	td->ibv.context = context;
	vb_object_add(&td->object, context, td, destroy_td);
	return vb_object_finish(context, td, 0);
}

static int dealloc_td(struct ibv_td *ibv)
{
	struct vb_object *object = &((struct vb_verbs_td *)ibv)->object;

	return vb_object_destroy(object, "ibv_dealloc_td", object->handle);
}

static int destroy_xrcd(struct vb_object *object);

/* Whether this process has a further handle on the same domain. */
static bool has_twin(const struct vb_verbs_xrcd *xrcd)
{
	vb_list_for_each(member, vb_contexts()) {
		vb_list_for_each(node, &vb_container_of(member, struct vb_context, link)->objects) {
			const struct vb_object *object =
				vb_container_of(node, struct vb_object, link);

			if (object->destroy == destroy_xrcd && object != &xrcd->object &&
			    object->device == xrcd->object.device &&
			    vb_xrcd_of(object->memory)->domain == xrcd->domain)
				return true;
		}
	}
	return false;
}

static int destroy_xrcd(struct vb_object *object)
{
	struct vb_verbs_xrcd *xrcd = object->memory;

	if (xrcd->users)
		return vb_refuse(EBUSY, "an XRC domain is still in use");
	if (!has_twin(xrcd))
		vb_ipc_remove_xrc_domain(object->device->nic.ipc, xrcd->domain);
	return 0;
}

/* A domain that a file names is the same wherever that file is opened on one device. */
static int find_domain(struct vb_ipc *ipc, const struct ibv_xrcd_init_attr *attr, uint32_t *domain)
{
	const uint32_t needed = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
	uint8_t port = ipc->host->processes[vb_process_slot(ipc->self.id)].port;
	struct stat status;

	if (attr->comp_mask != needed)
		return attr->comp_mask > needed ? -EOPNOTSUPP : -EINVAL;
	*domain = (uint32_t)vb_entropy();
	if (attr->fd == -1)
		return 0;
	if (fstat(attr->fd, &status) < 0)
		return -errno;
	*domain = (uint32_t)vb_mix64(vb_mix64(status.st_dev) ^ status.st_ino) + port;
	if (vb_ipc_has_xrc_domain(ipc, *domain))
		return attr->oflags & O_EXCL ? -EINVAL : 0;
	return attr->oflags & O_CREAT ? 0 : -EAGAIN;
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct vb_verbs_xrcd *xrcd = vb_object_begin(context, "ibv_open_xrcd", sizeof(*xrcd));
	struct vb_hca *hca = &vb_context_of(context)->device->nic.hca;
	struct vb_ipc *ipc = vb_device_of(hca)->nic.ipc;
	int err;

	if (!xrcd)
		return NULL;
	err = hca->kind == VB_KIND_IWARP ? -EOPNOTSUPP : find_domain(ipc, attr, &xrcd->domain);
	if (!err && !has_twin(xrcd))
		err = vb_ipc_add_xrc_domain(ipc, xrcd->domain);
	if (!err) {
		xrcd->ibv.context = context;
		vb_object_add(&xrcd->object, context, xrcd, destroy_xrcd);
	}
	return vb_object_finish(context, xrcd, err);
}

static int close_xrcd(struct ibv_xrcd *ibv)
{
	struct vb_object *object = &vb_xrcd_of(ibv)->object;

	return vb_object_destroy(object, "ibv_close_xrcd", object->handle);
}

void vb_domain_fill_ops(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
}
