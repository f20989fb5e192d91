/* The commands of /dev/infiniband/rdma_cm, with the errors that Linux gives. */
#include "hub/server/cm/id.h"

#include "cm/mad.h"

#include <errno.h>

#define EVENT_USER 18
#define EVENT_INTERNAL 19
#define MAX_ACK_TIMEOUT 31

struct command {
	const struct vb_ucma_request *request;
	struct vb_ucma_reply *reply;
	const struct vb_cma_backend *backend;
	struct vb_channel *channel;
	struct vb_id *id;
	int handover_fd;
};

static bool read_endpoint(struct vb_endpoint *endpoint, const void *name)
{
	return vb_addr_from_socket(&endpoint->addr, &endpoint->port, name);
}

static int create_id(struct command *command)
{
	const struct rdma_ucm_create_id *args = &command->request->args.create_id;
	enum ibv_qp_type type = args->qp_type;
	struct vb_id *id;

	if (args->ps == RDMA_PS_TCP)
		type = IBV_QPT_RC;
	else if (args->ps == RDMA_PS_UDP || args->ps == RDMA_PS_IPOIB)
		type = IBV_QPT_UD;
	else if (args->ps != RDMA_PS_IB)
		return -EINVAL;
	id = vb_id_create(command->channel, args->ps, type);
	if (!id)
		return -ENOMEM;
	id->uid = args->uid;
	command->reply->response.created.id = id->handle;
	return 0;
}

static int destroy_id(struct command *command)
{
	int32_t thread = command->request->thread, reader = command->channel->reader;

	if (command->id->events_queued && thread && reader && reader != thread) {
		command->reply->reader = reader;
		return -EAGAIN;
	}
	command->reply->response.destroyed.events_reported = command->id->events_reported;
	vb_id_destroy(command->id);
	return 0;
}

static int bind_ip(struct command *command)
{
	struct vb_endpoint local;

	if (!read_endpoint(&local, &command->request->args.bind_ip.addr))
		return -EINVAL;
	return vb_id_bind(command->id, &local);
}

/* librdmacm tries this once, with AF_IB, and after a refusal keeps to the commands for IP. */
static int bind_any_family(struct command *command)
{
	struct vb_endpoint local;

	if (!read_endpoint(&local, &command->request->args.bind.addr))
		return -EAFNOSUPPORT;
	return vb_id_bind(command->id, &local);
}

static int resolve_ip(struct command *command)
{
	const struct rdma_ucm_resolve_ip *args = &command->request->args.resolve_ip;
	struct vb_endpoint source, dest;

	if (!read_endpoint(&dest, &args->dst_addr))
		return -EINVAL;
	if (!args->src_addr.sin6_family)
		return vb_id_resolve_addr(command->id, NULL, &dest);
	if (!read_endpoint(&source, &args->src_addr))
		return -EINVAL;
	return vb_id_resolve_addr(command->id, &source, &dest);
}

static int resolve_route(struct command *command)
{
	return vb_id_resolve_route(command->id, NULL);
}

static int query_route(struct command *command)
{
	vb_id_query_route(command->id, &command->reply->response.route);
	return 0;
}

static bool lacks_datagrams(const struct vb_id *id)
{
	return vb_id_kind(id) == VB_KIND_IWARP && id->cma.qp_type != IBV_QPT_RC;
}

static int connect_id(struct command *command)
{
	const struct rdma_ucm_conn_param *param = &command->request->args.connect.conn_param;
	struct vb_id *id = command->id;
	int err;

	if (!param->valid || id->state != VB_ID_ROUTE_RESOLVED)
		return -EINVAL;
	if (lacks_datagrams(id))
		return -ENOSYS;
	id->state = VB_ID_CONNECTING;
	id->qpn = param->qp_num;
	err = command->backend->connect(&id->cma, param);
	if (err)
		id->state = VB_ID_ROUTE_RESOLVED;
	return err;
}

static int listen_id(struct command *command)
{
	if (lacks_datagrams(command->id))
		return -ENOSYS;
	return vb_id_listen(command->id, command->request->args.listen.backlog);
}

static void take_handover(struct command *command, struct vb_id *id)
{
	command->reply->handover = id->handover;
	command->handover_fd = id->handover_fd;
	id->handover_fd = -1;
}

static int accept_id(struct command *command)
{
	const struct rdma_ucm_accept *args = &command->request->args.accept;
	struct vb_id *id = command->id;
	bool nameless = id->nameless;
	int err;

	if (args->conn_param.valid && nameless) {
		id->uid = args->uid;
		id->qpn = args->conn_param.qp_num;
		id->nameless = false;
	}
	err = command->backend->accept(&id->cma, args->conn_param.valid ? &args->conn_param : NULL);
	if (err) {
		id->nameless = nameless;
		return err;
	}
	/* No event tells of these two. */
	if (!args->conn_param.valid || id->cma.qp_type == IBV_QPT_UD)
		id->state = VB_ID_ESTABLISHED;
	take_handover(command, id);
	return 0;
}

static int reject_id(struct command *command)
{
	struct rdma_ucm_reject reject = command->request->args.reject;
	int err;

	if (!reject.reason)
		reject.reason = VB_CM_CONSUMER_REJECT;
	if (reject.reason != VB_CM_CONSUMER_REJECT && reject.reason != VB_CM_VENDOR_OPTION)
		return -EINVAL;
	err = command->backend->reject(&command->id->cma, &reject);
	if (!err)
		command->id->state = VB_ID_CLOSED;
	return err;
}

static int disconnect_id(struct command *command)
{
	return command->backend->disconnect(&command->id->cma);
}

static int init_qp_attr(struct command *command)
{
	struct ib_uverbs_qp_attr *attr = &command->reply->response.qp_attr;

	attr->qp_state = command->request->args.init_qp_attr.qp_state;
	if (attr->qp_state > IBV_QPS_ERR || !command->id->has_device)
		return -EINVAL;
	return command->backend->qp_attr(&command->id->cma, attr);
}

static int get_event(struct command *command)
{
	struct rdma_ucm_event_resp *event = &command->reply->response.event;
	struct vb_id *id = vb_event_take(command->channel, event);

	if (!id)
		return -EAGAIN;
	vb_hub_explain_status(command->channel->client, (int)event->status);
	command->channel->reader = command->request->thread;
	if (event->event == VB_CMA_ESTABLISHED)
		take_handover(command, id);
	return 0;
}

static int set_id_option(struct vb_id *id, const struct vb_ucma_request *request)
{
	const struct rdma_ucm_set_option *args = &request->args.set_option;
	struct vb_cma_id *cma = &id->cma;

	switch (args->optname) {
	case RDMA_OPTION_ID_TOS:
		if (args->optlen != sizeof(uint8_t))
			return -EINVAL;
		cma->tos = request->option.byte;
		cma->has_tos = true;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		if (args->optlen != sizeof(int) || id->state == VB_ID_LISTENING ||
		    (!request->option.flag && id->state != VB_ID_IDLE))
			return -EINVAL;
		cma->reuse_address = request->option.flag;
		return 0;
	case RDMA_OPTION_ID_AFONLY:
		if (args->optlen != sizeof(int) || id->state > VB_ID_BOUND)
			return -EINVAL;
		cma->only_family = request->option.flag;
		id->only_family_set = true;
		return 0;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		if (args->optlen != sizeof(uint8_t) || request->option.byte > MAX_ACK_TIMEOUT ||
		    (cma->qp_type != IBV_QPT_RC && cma->qp_type != IBV_QPT_XRC_SEND))
			return -EINVAL;
		cma->ack_timeout = request->option.byte;
		cma->has_ack_timeout = true;
		return 0;
	default:
		return -ENOSYS;
	}
}

static int set_path(struct vb_id *id, const struct vb_ucma_request *request)
{
	const struct ib_path_rec_data *paths = request->option.paths;
	uint32_t size = request->args.set_option.optlen;

	if (size % sizeof(*paths) || size > sizeof(request->option.paths))
		return -EINVAL;
	for (size_t i = 0; i < size / sizeof(*paths); i++)
		if (paths[i].flags == (IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL))
			return vb_id_resolve_route(id, &paths[i]);
	return -EINVAL;
}

static int set_option(struct command *command)
{
	const struct rdma_ucm_set_option *args = &command->request->args.set_option;

	if (args->level == RDMA_OPTION_ID)
		return set_id_option(command->id, command->request);
	if (args->level == RDMA_OPTION_IB && args->optname == RDMA_OPTION_IB_PATH)
		return set_path(command->id, command->request);
	return -ENOSYS;
}

static int notify(struct command *command)
{
	if (!command->backend->notify)
		return 0;
	return command->backend->notify(&command->id->cma, command->request->args.notify.event);
}

static int join(struct command *command)
{
	const struct rdma_ucm_join_ip_mcast *args = &command->request->args.join;
	struct vb_endpoint group;
	int handle;

	if (!read_endpoint(&group, &args->addr))
		return -EINVAL;
	handle = vb_id_join(command->id, &group.addr, args->uid);
	command->reply->response.created.id = handle;
	return VB_MIN(handle, 0);
}

static int leave(struct command *command)
{
	int reported = vb_channel_leave(command->channel, command->request->args.destroy_id.id);

	command->reply->response.destroyed.events_reported = reported;
	return VB_MIN(reported, 0);
}

static int migrate_id(struct command *command)
{
	struct vb_id *id = vb_id_find(command->request->args.migrate_id.id);
	struct vb_channel *old;

	if (!id || id->listener)
		return -ENOENT;
	old = id->channel;
	if (old->inode != command->request->old_channel || old->client != command->channel->client)
		return -EINVAL;
	command->reply->response.migrated.events_reported = id->events_reported;
	vb_id_migrate(id, command->channel);
	command->channel = old;
	return 0;
}

static int write_event(struct command *command)
{
	const struct vb_ucma_write_event *args = &command->request->args.write_event;
	struct vb_cma_event *event;

	if (args->event != EVENT_USER && args->event != EVENT_INTERNAL)
		return -EINVAL;
	event = vb_event_queue(command->id, args->event, args->status);
	if (!event)
		return command->id->nameless ? -EINVAL : -ENOMEM;
	memcpy(&event->body.param, &args->argument, sizeof(args->argument));
	return 0;
}

#define ID(member) .id_at = offsetof(struct vb_ucma_request, args.member.id)
#define RESPONSE(member) .response_size = sizeof(((struct vb_ucma_reply *)0)->response.member)

static const struct handler {
	int (*run)(struct command *command);
	size_t id_at; /* where the request names its id; 0 if it has none */
	size_t response_size;
	bool needs_connection;
} handlers[] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = { create_id, RESPONSE(created) },
	[RDMA_USER_CM_CMD_DESTROY_ID] = { destroy_id, ID(destroy_id), RESPONSE(destroyed) },
	[RDMA_USER_CM_CMD_BIND_IP] = { bind_ip, ID(bind_ip) },
	[RDMA_USER_CM_CMD_BIND] = { bind_any_family, ID(bind) },
	[RDMA_USER_CM_CMD_RESOLVE_IP] = { resolve_ip, ID(resolve_ip) },
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = { resolve_route, ID(resolve_route) },
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = { query_route, ID(query), RESPONSE(route) },
	[RDMA_USER_CM_CMD_CONNECT] = { connect_id, ID(connect) },
	[RDMA_USER_CM_CMD_LISTEN] = { listen_id, ID(listen) },
	[RDMA_USER_CM_CMD_ACCEPT] = { accept_id, ID(accept), .needs_connection = true },
	[RDMA_USER_CM_CMD_REJECT] = { reject_id, ID(reject), .needs_connection = true },
	[RDMA_USER_CM_CMD_DISCONNECT] = { disconnect_id, ID(disconnect), .needs_connection = true },
	[RDMA_USER_CM_CMD_NOTIFY] = { notify, ID(notify), .needs_connection = true },
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = { init_qp_attr, ID(init_qp_attr), RESPONSE(qp_attr) },
	[RDMA_USER_CM_CMD_GET_EVENT] = { get_event, RESPONSE(event) },
	[RDMA_USER_CM_CMD_SET_OPTION] = { set_option, ID(set_option) },
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = { join, ID(join), RESPONSE(created) },
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = { leave, RESPONSE(destroyed) },
	[RDMA_USER_CM_CMD_MIGRATE_ID] = { migrate_id, RESPONSE(migrated) },
	[VB_UCMA_WRITE_CM_EVENT] = { write_event, ID(write_event) },
};

static int find_id(struct command *command, const struct handler *handler)
{
	uint32_t handle;

	memcpy(&handle, (const char *)command->request + handler->id_at, sizeof(handle));
	command->id = vb_id_find(handle);
	if (!command->id || command->id->listener)
		return -ENOENT;
	if (command->id->channel != command->channel)
		return -EINVAL;
	if (command->id->removed && handler->run != destroy_id)
		return -ENXIO;
	return handler->needs_connection && command->id->state < VB_ID_CONNECTING ? -EINVAL : 0;
}

static int run(struct command *command)
{
	uint32_t number = command->request->header.cmd;
	const struct handler *handler;
	int err;

	if (number >= VB_LEN(handlers))
		return -EINVAL;
	handler = &handlers[number];
	if (!handler->run)
		return -ENOSYS;
	err = handler->id_at ? find_id(command, handler) : 0;
	if (!err)
		err = handler->run(command);
	if (!err)
		command->reply->response_size = handler->response_size;
	return err;
}

int vb_ucma_serve(struct vb_client *client, const struct vb_ucma_request *request,
		  struct vb_ucma_reply *reply)
{
	struct command command = {
		.request = request,
		.reply = reply,
		.backend = vb_cma_backend_of(client->hub),
		.channel = vb_channel_find(request->channel),
		.handover_fd = -1,
	};

	memset(reply, 0, sizeof(*reply));
	/* As in Linux, a channel serves only the process that opened it. */
	if (!command.channel || command.channel->client != client) {
		reply->status = -EACCES;
		return -1;
	}
	reply->status = run(&command);
	vb_hub_explain_status(client, reply->status);
	reply->stale = vb_channel_signal(command.channel);
	return command.handover_fd;
}
