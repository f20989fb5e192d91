/* RDMA netlink's place in the hub: which question gets which answer. */
#include "hub/server/nldev/nldev.h"

#include <errno.h>

typedef int nldev_answer(struct vb_nldev_reply *reply, unsigned device);

static const struct nldev_command {
	nldev_answer *answer;
	bool needs_census;
} commands[] = {
	[RDMA_NLDEV_CMD_GET] = { vb_nldev_describe_device, false },
	[RDMA_NLDEV_CMD_PORT_GET] = { vb_nldev_describe_port, false },
	[RDMA_NLDEV_CMD_RES_GET] = { vb_nldev_summarise, true },
	[RDMA_NLDEV_CMD_RES_QP_GET] = { vb_nldev_list, true },
	[RDMA_NLDEV_CMD_RES_CM_ID_GET] = { vb_nldev_list, false },
	[RDMA_NLDEV_CMD_RES_CQ_GET] = { vb_nldev_list, true },
	[RDMA_NLDEV_CMD_RES_MR_GET] = { vb_nldev_list, true },
	[RDMA_NLDEV_CMD_RES_PD_GET] = { vb_nldev_list, true },
	[RDMA_NLDEV_CMD_RES_CTX_GET] = { vb_nldev_list, true },
	[RDMA_NLDEV_CMD_RES_SRQ_GET] = { vb_nldev_list, true },
	[RDMA_NLDEV_CMD_STAT_GET] = { vb_nldev_describe_counters, false },
	[RDMA_NLDEV_CMD_STAT_GET_STATUS] = { vb_nldev_describe_counters, false },
};

/* A device is in one network namespace, and a child gets its own copy of registered memory. */
static int describe_system(struct vb_nldev_reply *reply)
{
	struct nlmsghdr *message = vb_nldev_begin(reply, reply->query->header.nlmsg_type);

	if (!message)
		return -ENOMEM;
	VB_NETLINK_PUT(message, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, uint8_t, 0);
	VB_NETLINK_PUT(message, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, uint8_t, 1);
	return 0;
}

/* Answers for the device that the question names; a dump that names none is of all. */
static int answer_for_devices(struct vb_nldev_reply *reply, nldev_answer *answer)
{
	int64_t wanted = vb_nldev_asked(reply, RDMA_NLDEV_ATTR_DEV_INDEX, -1);
	int err = reply->is_dump && wanted < 0 ? 0 : -EINVAL;

	if (vb_nldev_asked(reply, RDMA_NLDEV_ATTR_PORT_INDEX, VB_PORT) != VB_PORT)
		return -EINVAL;
	for (unsigned i = 0; i < reply->client->config.device_count; i++) {
		if (reply->client->ports[i]->shared->absent)
			continue;
		if (wanted == i || (wanted < 0 && !err))
			err = answer(reply, i);
	}
	return err;
}

static int await_census(struct vb_client *client, const struct vb_nldev_query *query)
{
	const struct vb_client *silent;

	if (!query->census)
		return -EAGAIN;
	silent = vb_census_awaited(client->hub, query->census);
	if (silent && query->impatient)
		vb_hub_explain(client, 0,
			       "process %d seems to be stopped, so its objects are left out",
			       silent->pid);
	return silent && !query->impatient ? -EAGAIN : 0;
}

static int serve_query(struct vb_client *client, const struct vb_nldev_query *query)
{
	struct vb_nldev_reply reply = {
		.client = client,
		.query = query,
		.is_dump = (query->header.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP,
	};
	unsigned op = query->header.nlmsg_type - (unsigned)RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, 0);
	int err = -EOPNOTSUPP;

	if (query->header.nlmsg_len < NLMSG_HDRLEN)
		return -EINVAL;
	if (op == RDMA_NLDEV_CMD_SYS_GET) {
		err = describe_system(&reply);
	} else if (op < VB_LEN(commands) && commands[op].answer) {
		if (commands[op].needs_census && await_census(client, query))
			return -EAGAIN;
		err = answer_for_devices(&reply, commands[op].answer);
	}
	err = vb_nldev_finish(&reply, err);
	return err ? vb_hub_explain(client, -err, "the hub cannot answer over netlink") : 0;
}

/* 0 stands for none. */
static int call_census(struct vb_hub *hub, struct vb_serve *call)
{
	uint32_t census = vb_load(&hub->host->census) % UINT32_MAX + 1;

	vb_store(&hub->host->census, census);
	vb_hub_ring(hub, NULL);
	memcpy(call->reply, &census, sizeof(census));
	call->reply_size = sizeof(census);
	return 0;
}

static int serve(struct vb_hub *hub, struct vb_serve *call)
{
	if (call->type == VB_NLDEV_CALL_CENSUS)
		return call_census(hub, call);
	if (call->type == VB_NLDEV_ANSWER_CENSUS)
		return vb_census_take(call->client, call->request, call->request_size);
	if (call->type == VB_NLDEV_QUERY && call->request_size == sizeof(struct vb_nldev_query))
		return serve_query(call->client, call->request);
	return -EINVAL;
}

static void client_left(struct vb_hub *hub VB_UNUSED, struct vb_client *client)
{
	vb_census_forget(client);
}

static bool busy(struct vb_hub *hub VB_UNUSED)
{
	return vb_nldev_is_sending();
}

static struct vb_hub_service nldev_service = {
	.base = VB_SERVICE_NLDEV,
	.serve = serve,
	.client_left = client_left,
	.busy = busy,
};
VB_HUB_SERVICE(nldev_service)
