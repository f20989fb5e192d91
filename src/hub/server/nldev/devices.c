/* What `rdma dev`, `rdma link` and `rdma statistic` show. */
#include "hub/server/internal.h"
#include "hub/server/nldev/nldev.h"
#include "util/bytes.h"

#include <errno.h>

#define PHYSICAL_DISABLED 3
#define PHYSICAL_LINK_UP 5

int vb_nldev_describe_device(struct vb_nldev_reply *reply, unsigned device)
{
	static const char *const protocols[] = {
		[VB_KIND_ROCE] = "roce", [VB_KIND_IB] = "ib", [VB_KIND_IWARP] = "iw"
	};
	uint64_t guid = be64toh(reply->client->ports[device]->shared->guid);
	struct nlmsghdr *message = vb_nldev_begin_device(reply, device);
	enum vb_kind kind = reply->client->config.kind;

	if (!message)
		return -ENOMEM;
	/* Here it is the number of ports. */
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, 1);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_CAP_FLAGS, uint64_t, vb_device_cap_flags(kind));
	vb_netlink_put_string(message, RDMA_NLDEV_ATTR_FW_VERSION, VB_VERSION);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_NODE_GUID, uint64_t, guid);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, uint64_t, guid);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, uint8_t,
		       kind == VB_KIND_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA);
	vb_netlink_put_string(message, RDMA_NLDEV_ATTR_DEV_PROTOCOL, protocols[kind]);
	return 0;
}

static void describe_subnet(struct nlmsghdr *message, const struct vb_port *port)
{
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_CAP_FLAGS, uint64_t, IBV_PORT_CM_SUP);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_SUBNET_PREFIX, uint64_t,
		       vb_get_be64(port->gids[0].bytes));
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_LID, uint32_t, port->lid);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_SM_LID, uint32_t, VB_SM_LID);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_LMC, uint8_t, 0);
}

int vb_nldev_describe_port(struct vb_nldev_reply *reply, unsigned device)
{
	const struct vb_port *port = reply->client->ports[device]->shared;
	struct nlmsghdr *message = vb_nldev_begin_device(reply, device);

	if (!message)
		return -ENOMEM;
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, VB_PORT);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_PORT_STATE, uint8_t,
		       port->up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_PORT_PHYS_STATE, uint8_t,
		       port->up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED);
	if (port->lid) {
		describe_subnet(message, port);
		return 0;
	}
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_NDEV_INDEX, uint32_t, port->ifindex);
	vb_netlink_put_string(message, RDMA_NLDEV_ATTR_NDEV_NAME, port->netdev);
	return 0;
}

/* The counters' values; or, for RDMA_NLDEV_CMD_STAT_GET_STATUS, their indices. */
static void add_counters(struct nlmsghdr *message, const uint64_t totals[VB_COUNTER_COUNT])
{
	bool values = RDMA_NL_GET_OP(message->nlmsg_type) == RDMA_NLDEV_CMD_STAT_GET;
	struct nlattr *table = vb_netlink_begin_nest(message, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);

	for (uint32_t i = 0; i < VB_COUNTER_COUNT; i++) {
		struct nlattr *entry =
			vb_netlink_begin_nest(message, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);

		vb_netlink_put_string(message, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME,
				      vb_counter_name((enum vb_counter)i));
		if (values)
			VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE,
				       uint64_t, totals[i]);
		else
			VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_INDEX, uint32_t, i);
		vb_netlink_end_nest(message, entry);
	}
	vb_netlink_end_nest(message, table);
}

int vb_nldev_describe_counters(struct vb_nldev_reply *reply, unsigned device)
{
	const struct vb_client *client = reply->client;
	uint64_t totals[VB_COUNTER_COUNT];
	struct nlmsghdr *message;

	/* A dump is of the counters that have been bound to QPs or regions, and none can be. */
	if (reply->is_dump)
		return 0;
	message = vb_nldev_begin_device(reply, device);
	if (!message)
		return -ENOMEM;
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, VB_PORT);
	if (vb_nldev_asked(reply, RDMA_NLDEV_ATTR_STAT_RES, -1) >= 0) {
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_STAT_MODE, uint32_t,
			       RDMA_COUNTER_MODE_NONE);
		return 0;
	}
	vb_processes_count(vb_hub_state(client->hub), client->ports[device], totals);
	add_counters(message, totals);
	return 0;
}
