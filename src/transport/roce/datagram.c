/* UD on the wire, and multicast groups. */
#include "hub/protocol/roce.h"
#include "transport/roce/internal.h"
#include "transport/roce/io/udp.h"
#include "transport/roce/proto/headers.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

#define DETH_SOURCE_SLOT (sizeof(struct vb_bth) + 5)

/* Loopback routes no IPv6 multicast. */
static bool can_join(const struct vb_device *device, const struct vb_addr *group)
{
	return vb_addr_is_ipv4(group) ||
	       (*device->config->netdev && strcmp(device->config->netdev, "lo") != 0);
}

/* Where IP cannot carry a group, each member on this host gets a packet of its own. */
static enum ibv_wc_status send_to_each_member(struct vb_device *device, struct vb_qp *qp,
					      const struct vb_wqe *wqe)
{
	struct vb_datagram_dest dest = wqe->datagram;
	uint32_t used = device->config->wire ? vb_load_acquire(&device->host->attachments_used) : 0;
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	dest.path.dest = dest.path.source;
	for (uint32_t i = 0; i < used && status == IBV_WC_SUCCESS; i++) {
		const struct vb_attachment *attachment = &device->host->attachments[i];

		dest.qpn = vb_load_acquire(&attachment->qpn);
		if (dest.qpn && vb_addr_equal(&attachment->group, &wqe->datagram.path.dest))
			status = vb_roce_send_datagram(&device->wire->roce, qp, wqe, &dest);
	}
	return status;
}

static bool can_reach(struct vb_wire *wire, const struct vb_path *path)
{
	const struct vb_config *config = wire->device->config;
	char reason[256];

	if (vb_likely(path->local || (*config->netdev && vb_addr_is_ipv4(&path->source) ==
								 vb_addr_is_ipv4(&path->dest))))
		return true;
	if (vb_addr_equal(&wire->refused, &path->dest))
		return false;
	if (!vb_wire_check_route(config, &path->source, &path->dest, reason, sizeof(reason)))
		return true;
	wire->refused = path->dest;
	vb_warn("%s", reason);
	return false;
}

enum ibv_wc_status vb_wire_send_datagram(struct vb_device *device, struct vb_qp *qp,
					 const struct vb_wqe *wqe)
{
	const struct vb_path *path = &wqe->datagram.path;

	if (vb_wire_open(device))
		return IBV_WC_GENERAL_ERR;
	if (vb_addr_is_multicast(&path->dest)) {
		if (!can_join(device, &path->dest) ||
		    vb_addr_is_ipv4(&path->source) != vb_addr_is_ipv4(&path->dest))
			return send_to_each_member(device, qp, wqe);
	} else if (!can_reach(device->wire, path)) {
		vb_hca_count(&device->hca, VB_COUNTER_SEND_ERR, 1);
		return IBV_WC_SUCCESS; /* a datagram that is lost completes like any other */
	}
	return vb_roce_send_datagram(&device->wire->roce, qp, wqe, &wqe->datagram);
}

/* The kernel loops back every packet, but a sender here without --wire has used shared memory. */
static bool is_for_us(const struct vb_device *device, const struct vb_packet *packet)
{
	if (!vb_port_has_gid(&device->port, &packet->flow.source))
		return *device->config->netdev;
	return packet->length <= DETH_SOURCE_SLOT ||
	       device->host->processes[packet->bytes[DETH_SOURCE_SLOT]].wire;
}

void vb_wire_receive_multicast(struct vb_wire *wire, const struct vb_packet *packet)
{
	const struct vb_inlet *inlet = vb_inlet_find(wire, &packet->flow.dest);

	if (inlet && is_for_us(wire->device, packet))
		vb_roce_receive_multicast(&wire->roce, packet, inlet->members, inlet->member_count);
}

static uint32_t index_of(const struct vb_inlet *inlet, uint32_t qpn)
{
	uint32_t i = 0;

	while (i < inlet->member_count && inlet->members[i] != qpn)
		i++;
	return i;
}

static int open_group(struct vb_wire *wire, const struct vb_addr *group)
{
	const struct vb_port *port = &wire->device->port;
	int fd = vb_udp_open_member(group, port->ifindex);

	if (fd < 0)
		return vb_fail(-fd, "cannot join the multicast group %s on %s",
			       vb_addr_format(group).text, port->netdev);
	return vb_inlet_add(wire, group, fd);
}

int vb_wire_join(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group)
{
	int err = vb_wire_open(device);
	struct vb_inlet *inlet;
	uint32_t *members;

	if (err || !can_join(device, group))
		return err;
	if (!vb_inlet_find(device->wire, group))
		err = open_group(device->wire, group);
	if (err)
		return err;
	inlet = vb_inlet_find(device->wire, group);
	if (index_of(inlet, qp->qpn) < inlet->member_count)
		return 0;
	members = reallocarray(inlet->members, inlet->member_count + 1, sizeof(*members));
	if (!members)
		return -ENOMEM;
	inlet->members = members;
	members[inlet->member_count++] = qp->qpn;
	return 0;
}

void vb_wire_leave(struct vb_device *device, struct vb_qp *qp, const struct vb_addr *group)
{
	struct vb_inlet *inlet = device->wire ? vb_inlet_find(device->wire, group) : NULL;
	uint32_t index;

	if (!inlet)
		return;
	index = index_of(inlet, qp->qpn);
	if (index < inlet->member_count)
		inlet->members[index] = inlet->members[--inlet->member_count];
	if (!inlet->member_count)
		vb_inlet_remove(inlet);
}
