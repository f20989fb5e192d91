/* Joining a group tells a program how to address it; attaching a QP is then a verb. */
#include "hub/server/cm/id.h"

#include "util/bytes.h"
#include "util/random.h"

#include <errno.h>
#include <stdlib.h>

#define FIRST_MULTICAST_LID 0xc000
#define MULTICAST_LIDS 0x3fff

/* The second word of an MGID says what it was made from: RFC 4391, and IBTA annex A11. */
#define LINK_LOCAL_SCOPE 0xff12
#define SIGNATURE_IPV4 0x401b
#define SIGNATURE_IPV6 0x601b
#define SIGNATURE_ASSIGNED 0xa01b

static uint32_t last_handle;

static bool is_assigned_mgid(const struct vb_addr *addr)
{
	return addr->bytes[0] == 0xff && vb_get_be16(addr->bytes + 2) == SIGNATURE_ASSIGNED;
}

/* A wildcard address asks for a new group. */
static struct vb_addr mgid_of(const struct vb_id *id, const struct vb_addr *addr, uint32_t serial)
{
	struct vb_addr mgid = *addr;
	uint16_t signature = SIGNATURE_IPV6;

	if (is_assigned_mgid(addr))
		return mgid;
	if (vb_addr_is_any(addr)) {
		signature = SIGNATURE_ASSIGNED;
		mgid = (struct vb_addr){ 0 };
		vb_put_be32(mgid.bytes + 12, serial);
	} else if (vb_addr_is_ipv4(addr)) {
		signature = SIGNATURE_IPV4;
		vb_put_be16(mgid.bytes + 10, 0);
		mgid.bytes[12] &= 0x0f;
	}
	vb_put_be16(mgid.bytes, LINK_LOCAL_SCOPE);
	vb_put_be16(mgid.bytes + 2, signature);
	vb_put_be16(mgid.bytes + 4, id->route.pkey);
	return mgid;
}

static void describe_group(const struct vb_id *id, const struct vb_addr *addr, uint32_t serial,
			   struct rdma_ucm_ud_param *param)
{
	bool ib = vb_id_kind(id) == VB_KIND_IB;
	struct vb_route route = id->route;

	route.dgid = ib ? mgid_of(id, addr, serial) : *addr;
	route.traffic_class = id->cma.tos;
	vb_route_to_ah(id, &route, &param->ah_attr);
	if (ib)
		param->ah_attr.dlid = FIRST_MULTICAST_LID +
				      vb_mix64(vb_get_be64(route.dgid.bytes + 8)) % MULTICAST_LIDS;
	param->qp_num = VB_MULTICAST_QPN;
	param->qkey = VB_UDP_QKEY;
}

static int check_join(const struct vb_id *id, const struct vb_addr *addr)
{
	if (!id->has_device || (id->state != VB_ID_BOUND && id->state != VB_ID_ADDR_RESOLVED) ||
	    id->cma.qp_type != IBV_QPT_UD)
		return -EINVAL;
	if (vb_id_kind(id) == VB_KIND_IWARP)
		return -ENOSYS;
	if (vb_id_kind(id) == VB_KIND_IB)
		return vb_addr_is_multicast(addr) || vb_addr_is_any(addr) ? 0 : -EINVAL;
	if (vb_addr_is_ipv4(addr) != vb_addr_is_ipv4(&id->cma.local.addr))
		return -EINVAL;
	return vb_addr_is_multicast(addr) ? 0 : -EINVAL;
}

int vb_id_join(struct vb_id *id, const struct vb_addr *addr, uint64_t uid)
{
	struct vb_cma_event *event;
	struct vb_mcast_group *group;
	int err = check_join(id, addr);

	if (err)
		return err;
	group = malloc(sizeof(*group));
	event = group ? vb_event_queue(id, VB_CMA_MULTICAST_JOIN, 0) : NULL;
	if (!event) {
		free(group);
		return -ENOMEM;
	}
	*group = (struct vb_mcast_group){ .handle = ++last_handle & INT32_MAX };
	vb_list_append(&id->groups, &group->link);
	event->group = group;
	event->body.uid = uid;
	event->body.id = group->handle;
	describe_group(id, addr, group->handle, &event->body.param.ud);
	return group->handle;
}

static int leave(struct vb_id *id, uint32_t handle)
{
	vb_list_for_each(node, &id->groups) {
		struct vb_mcast_group *group = vb_container_of(node, struct vb_mcast_group, link);
		int reported = group->events_reported;

		if (group->handle == handle) {
			vb_event_discard(id, group, NULL);
			vb_list_remove(node);
			free(group);
			return reported;
		}
	}
	return -ENOENT;
}

int vb_channel_leave(struct vb_channel *channel, uint32_t handle)
{
	vb_list_for_each(node, &channel->ids) {
		int reported = leave(vb_container_of(node, struct vb_id, in_channel), handle);

		if (reported >= 0)
			return reported;
	}
	return -ENOENT;
}
