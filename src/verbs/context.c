/* The device list, and contexts. */
#include "device/ucma.h"
#include "hub/protocol/sysfs.h"
#include "util/log.h"
#include "verbs/binding.h"
#include "verbs/census.h"
#include "verbs/context_file.h"
#include "verbs/exports.h"
#include "verbs/sharing.h"
#include "verbs/xrc_target.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define COMPLETION_VECTORS 16

/* Vendors' libraries read what follows an ibv_device, to see whether it is theirs. */
static struct listed_device {
	struct ibv_device ibv;
	char zeroes[512];
} listed_devices[VB_MAX_DEVICES];

static void describe_devices(void)
{
	const struct vb_config *config = vb_config_get();
	bool iwarp = config->kind == VB_KIND_IWARP;

	for (unsigned i = 0; i < config->device_count; i++) {
		struct ibv_device *ibv = &listed_devices[i].ibv;
		const char *name = config->devices[i].name;

		ibv->node_type = iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
		ibv->transport_type = iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
		snprintf(ibv->name, sizeof(ibv->name), "%s", name);
		sprintf(ibv->dev_name, VB_UVERBS_PREFIX "%u", i);
		sprintf(ibv->dev_path, "/sys/class/infiniband_verbs/" VB_UVERBS_PREFIX "%u", i);
		sprintf(ibv->ibdev_path, "/sys/class/infiniband/%s", name);
	}
	pthread_atfork(NULL, NULL, vb_contexts_forget);
}

/* Its place in `config.devices`, or -ENODEV. */
static int index_of(const struct ibv_device *device)
{
	for (int i = 0; i < VB_MAX_DEVICES; i++)
		if (device == &listed_devices[i].ibv && *device->name)
			return i;
	return -ENODEV;
}

/* False, with errno set, if the options are wrong. */
static bool prepare_process(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	return vb_config_get() && pthread_once(&once, describe_devices) == 0;
}

static bool has_lost_netdev(const struct vb_device_config *device)
{
	return *device->netdev && !if_nametoindex(device->netdev) && errno == ENODEV;
}

VB_EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list =
		prepare_process() ? calloc(VB_MAX_DEVICES + 1, sizeof(*list)) : NULL;
	int found = 0;

	for (unsigned i = 0; list && i < vb_config_get()->device_count; i++)
		if (!has_lost_netdev(&vb_config_get()->devices[i]))
			list[found++] = &listed_devices[i].ibv;
	if (count)
		*count = found;
	return list;
}

VB_EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

VB_EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

/* There is no kernel device, and so no index. */
VB_EXPORT int ibv_get_device_index(struct ibv_device *device VB_UNUSED)
{
	return -1;
}

VB_EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	int index = index_of(device);
	struct vb_config *config = index < 0 ? NULL : malloc(sizeof(*config));
	struct vb_port port = { 0 };
	struct vb_hub_client *link;

	if (!config)
		return 0;
	*config = *vb_config_get();
	vb_config_select(config, (unsigned)index);
	if (vb_hub_client_open(&link, config) == 0) {
		vb_hub_client_port(link, &port);
		vb_hub_client_close(link);
	}
	free(config);
	return port.guid;
}

static void answer(struct vb_hca *hca, vb_process_id asker, void *asked)
{
	struct vb_rpc_call *call = asked;

	call->result = call->type <= VB_ASK_TO_END
			       ? vb_sharing_answer(call)
			       : vb_xrc_target_answer(vb_device_of(hca), asker, call);
}

static void announce(struct vb_device *device, const struct vb_event *event)
{
	vb_events_announce(device, event);
	if (event->type == IBV_EVENT_DEVICE_FATAL)
		vb_ucma_set_device_failed(device->config.device, true);
}

static void answer_census(struct vb_device *device, uint32_t census)
{
	vb_census_answer(device, census, vb_contexts());
}

static const struct vb_device_ops device_ops = {
	.answer_census = answer_census,
	.announce = announce,
	.answer = answer,
	.news = vb_xrc_targets_process_events,
};

static int bind_to_device(struct vb_context *context, enum vb_context_origin origin)
{
	return vb_context_bind(context, (unsigned)index_of(context->verbs.context.device),
			       &device_ops, origin);
}

/* Its file knows the device as the host does, so each of ours is asked in turn. */
static int bind_import(struct vb_context *context)
{
	int err = -ENODEV;

	for (unsigned i = 0; err == -ENODEV && i < vb_config_get()->device_count; i++) {
		context->verbs.context.device = &listed_devices[i].ibv;
		err = bind_to_device(context, VB_CONTEXT_IMPORTED);
	}
	if (err == -ENODEV)
		return vb_fail(ENODEV, "a context of another host or device cannot be imported");
	return err;
}

static void free_context(struct vb_context *context)
{
	struct ibv_context *ibv = &context->verbs.context;

	if (ibv->async_fd >= 0)
		close(ibv->async_fd);
	if (ibv->cmd_fd >= 0)
		close(ibv->cmd_fd);
	vb_context_file_unmap(context);
	if (vb_checking)
		vb_check_closed(ibv);
	free(context);
}

static void fill_ops(struct verbs_context *verbs)
{
	verbs->sz = sizeof(*verbs);
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	vb_query_fill_ops(verbs);
	vb_domain_fill_ops(verbs);
	vb_memory_fill_ops(verbs);
	vb_device_memory_fill_ops(verbs);
	vb_cq_fill_ops(verbs);
	vb_srq_fill_ops(verbs);
	vb_qp_fill_ops(verbs);
	vb_post_fill_ops(verbs);
}

/* Owns `cmd_fd` if it succeeds. */
static struct ibv_context *open_context(struct ibv_device *device, int cmd_fd,
					enum vb_context_origin origin)
{
	struct vb_context *context = calloc(1, sizeof(*context));
	struct ibv_context *ibv;
	int err;

	if (!context)
		return NULL;
	ibv = &context->verbs.context;
	ibv->device = device;
	ibv->cmd_fd = cmd_fd;
	err = vb_context_file_map(context);
	ibv->async_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	ibv->num_comp_vectors = COMPLETION_VECTORS;
	pthread_mutex_init(&ibv->mutex, NULL);
	fill_ops(&context->verbs);
	if (!err && ibv->async_fd < 0)
		err = vb_fail(errno, "cannot open %s", device->name);
	if (!err)
		err = vb_check_open(&context->verbs);
	if (!err)
		err = origin == VB_CONTEXT_IMPORTED ? bind_import(context)
						    : bind_to_device(context, origin);
	if (!err)
		return ibv;
	ibv->cmd_fd = -1;
	free_context(context);
	return vb_null_with_errno(err);
}

VB_EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context;
	int fd, err;

	if (index_of(device) < 0)
		return vb_null_with_errno(-ENODEV);
	fd = vb_context_file_create();
	if (fd < 0)
		return vb_null_with_errno(vb_fail(-fd, "cannot open %s", device->name));
	context = open_context(device, fd, VB_CONTEXT_OPENED);
	err = context ? vb_verb_check(vb_context_of(context)->device, __func__) : -errno;
	if (!err)
		return context;
	if (context)
		ibv_close_device(context);
	else
		close(fd);
	return vb_null_with_errno(err);
}

VB_EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	return prepare_process() ? open_context(&listed_devices[0].ibv, cmd_fd, VB_CONTEXT_IMPORTED)
				 : NULL;
}

/* Another open context with the same identity. Under the lock. */
static struct vb_context *find_twin(const struct vb_context *context)
{
	vb_list_for_each(node, vb_contexts()) {
		struct vb_context *other = vb_container_of(node, struct vb_context, link);

		if (other != context && other->identity == context->identity)
			return other;
	}
	return NULL;
}

/* Objects belong to the identity, so they stay for as long as any of its contexts does. */
static void bequeath(struct vb_context *context, struct vb_context *heir)
{
	struct vb_list *node;

	while ((node = vb_list_pop(&context->objects))) {
		vb_container_of(node, struct vb_object, link)->context = heir;
		vb_list_append(&heir->objects, node);
	}
}

static bool has_contexts(const struct vb_device *device)
{
	vb_list_for_each(node, vb_contexts()) {
		if (vb_container_of(node, struct vb_context, link)->device == device)
			return true;
	}
	return false;
}

static void end_use(struct vb_device *device)
{
	vb_xrc_targets_end(device);
	if (vb_load(&device->dead))
		vb_ucma_set_device_failed(device->config.device, false);
}

VB_EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	struct vb_context *context = vb_context_of(ibv), *heir;
	struct vb_device *device = context->device;

	if (vb_checking)
		vb_check_closing(ibv);
	if (!device->nic.inherited) {
		vb_loop_lock(device->nic.loop);
		heir = find_twin(context);
		if (heir) {
			bequeath(context, heir);
		} else {
			vb_context_file_leave(context);
			vb_objects_destroy_all(context);
		}
		vb_events_forget(context, NULL);
		vb_list_remove(&context->link);
		if (!has_contexts(device))
			end_use(device);
		vb_loop_unlock(device->nic.loop);
		vb_device_put(device);
	}
	free_context(context);
	return 0;
}

/* A child always gets its own copy of registered memory, so there is nothing to prepare. */
VB_EXPORT int ibv_fork_init(void)
{
	return 0;
}

VB_EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

VB_EXPORT_NEW(int, ibv_dontfork_range, (void *base VB_UNUSED, size_t size VB_UNUSED))
{
	return 0;
}

VB_EXPORT_NEW(int, ibv_dofork_range, (void *base VB_UNUSED, size_t size VB_UNUSED))
{
	return 0;
}
