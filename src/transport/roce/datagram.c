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
static bool can_join(const struct vb_nic *nic, const struct vb_addr *group)
{
	return vb_addr_is_ipv4(group) ||
	       (*nic->config->netdev && strcmp(nic->config->netdev, "lo") != 0);
}

/* Where IP cannot carry a group, each member on this host gets a packet of its own. */
static enum ibv_wc_status send_to_each_member(struct vb_roce_transport *transport, struct vb_qp *qp,
					      const struct vb_wqe *wqe)
{
	const struct vb_nic *nic = transport->base.nic;
	struct vb_datagram_dest dest = wqe->datagram;
	uint32_t used = nic->config->wire ? vb_load_acquire(&nic->host->attachments_used) : 0;
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	for (uint32_t i = 0; i < used && status == IBV_WC_SUCCESS; i++) {
		const struct vb_attachment *attachment = &nic->host->attachments[i];
		uint8_t port;

		dest.qpn = vb_load_acquire(&attachment->qpn);
		port = nic->host->processes[vb_qpn_slot(dest.qpn)].port;
		dest.path.dest =
			port == nic->port.index ? dest.path.source : nic->host->ports[port].address;
		if (dest.qpn && vb_addr_equal(&attachment->group, &wqe->datagram.path.dest))
			status = vb_roce_send_datagram(&transport->roce, qp, wqe, &dest);
	}
	return status;
}

static bool can_reach(struct vb_roce_transport *transport, const struct vb_path *path)
{
	const struct vb_config *config = transport->base.nic->config;
	char reason[256];

	if (vb_likely(path->local || (*config->netdev && vb_addr_is_ipv4(&path->source) ==
								 vb_addr_is_ipv4(&path->dest))))
		return true;
	if (vb_addr_equal(&transport->refused, &path->dest))
		return false;
	if (!vb_roce_check_route(config, &path->source, &path->dest, reason, sizeof(reason)))
		return true;
	transport->refused = path->dest;
	vb_warn("%s", reason);
	return false;
}

enum vb_datagram_result vb_roce_transport_send_datagram(struct vb_transport *base,
							struct vb_datagram *datagram)
{
	struct vb_roce_transport *transport = vb_roce_transport_of(base);
	const struct vb_wqe *wqe = datagram->wqe;
	const struct vb_path *path = &wqe->datagram.path;

	if (vb_addr_is_multicast(&path->dest)) {
		if (!can_join(base->nic, &path->dest) ||
		    vb_addr_is_ipv4(&path->source) != vb_addr_is_ipv4(&path->dest)) {
			datagram->status = send_to_each_member(transport, datagram->qp, wqe);
			return VB_DATAGRAM_SENT;
		}
	} else if (!can_reach(transport, path)) {
		vb_hca_count(&base->nic->hca, VB_COUNTER_SEND_ERR, 1);
		return VB_DATAGRAM_SENT; /* a datagram that is lost completes like any other */
	}
	if (!vb_roce_may_send_datagram(&transport->roce, &wqe->datagram))
		return VB_DATAGRAM_LATER;
	datagram->status =
		vb_roce_send_datagram(&transport->roce, datagram->qp, wqe, &wqe->datagram);
	return VB_DATAGRAM_SENT;
}

/* The kernel loops back every packet, but a sender here without --wire has used shared memory. */
static bool is_for_us(const struct vb_nic *nic, const struct vb_packet *packet)
{
	if (vb_host_find_port(nic->host, &packet->flow.source) < 0)
		return *nic->config->netdev;
	return packet->length <= DETH_SOURCE_SLOT ||
	       nic->host->processes[packet->bytes[DETH_SOURCE_SLOT]].wire;
}

void vb_roce_transport_receive_multicast(struct vb_roce_transport *transport,
					 const struct vb_packet *packet)
{
	const struct vb_rx_socket *rx_socket = vb_rx_socket_find(transport, &packet->flow.dest);

	if (rx_socket && is_for_us(transport->base.nic, packet))
		vb_roce_receive_multicast(&transport->roce, packet, rx_socket->members,
					  rx_socket->member_count);
}

static uint32_t index_of(const struct vb_rx_socket *rx_socket, uint32_t qpn)
{
	uint32_t i = 0;

	while (i < rx_socket->member_count && rx_socket->members[i] != qpn)
		i++;
	return i;
}

static int open_group(struct vb_roce_transport *transport, const struct vb_addr *group)
{
	const struct vb_port *port = &transport->base.nic->port;
	int fd = vb_udp_open_member(group, port->ifindex);

	if (fd < 0)
		return vb_fail(-fd, "cannot join the multicast group %s on %s",
			       vb_addr_format(group).text, port->netdev);
	return vb_rx_socket_add(transport, group, fd);
}

int vb_roce_transport_join(struct vb_transport *base, struct vb_qp *qp, const struct vb_addr *group)
{
	struct vb_roce_transport *transport = vb_roce_transport_of(base);
	struct vb_rx_socket *rx_socket;
	uint32_t *members;
	int err = 0;

	if (!can_join(base->nic, group))
		return 0;
	if (!vb_rx_socket_find(transport, group))
		err = open_group(transport, group);
	if (err)
		return err;
	rx_socket = vb_rx_socket_find(transport, group);
	if (index_of(rx_socket, qp->qpn) < rx_socket->member_count)
		return 0;
	members = reallocarray(rx_socket->members, rx_socket->member_count + 1, sizeof(*members));
	if (!members)
		return -ENOMEM;
	rx_socket->members = members;
	members[rx_socket->member_count++] = qp->qpn;
	return 0;
}

void vb_roce_transport_leave(struct vb_transport *base, struct vb_qp *qp,
			     const struct vb_addr *group)
{
	struct vb_rx_socket *rx_socket = vb_rx_socket_find(vb_roce_transport_of(base), group);
	uint32_t index;

	if (!rx_socket)
		return;
	index = index_of(rx_socket, qp->qpn);
	if (index < rx_socket->member_count)
		rx_socket->members[index] = rx_socket->members[--rx_socket->member_count];
	if (!rx_socket->member_count)
		vb_rx_socket_remove(rx_socket);
}
