#include "device/route.h"

#include "device/datagram.h"
#include "device/transports.h"
#include "hub/protocol/routing.h"
#include "util/log.h"

#include <errno.h>
#include <unistd.h>

static enum vb_transport_id choose(const struct vb_device *device, const struct vb_qp *qp)
{
	if (qp->hca->kind == VB_KIND_IWARP)
		return VB_TRANSPORT_IWARP;
	/* A LID that is not this host's leads nowhere, and the QP finds that out by retrying. */
	if (qp->hca->kind == VB_KIND_IB ||
	    (qp->path.local && !vb_device_is_wired(device, vb_qpn_slot(qp->attr.dest_qp_num))))
		return VB_TRANSPORT_SHM;
	return VB_TRANSPORT_ROCE;
}

int vb_route_connect(struct vb_hca *hca, struct vb_qp *qp)
{
	struct vb_device *device = vb_device_of(hca);
	enum vb_transport_id id;
	int err;

	if (qp->type == IBV_QPT_UD)
		return vb_datagram_connect(device, qp);
	qp->path.local &=
		vb_path_reaches_slot(device, &qp->path, vb_qpn_slot(qp->attr.dest_qp_num));
	id = choose(device, qp);
	err = vb_transport_open(device, id);
	return err ? err : device->transports[id]->ops->connect(device->transports[id], qp);
}

int vb_route_take_over(struct vb_qp *qp, const struct vb_handover *handover, int fd)
{
	struct vb_device *device = vb_device_of(qp->hca);
	int err = vb_transport_open(device, VB_TRANSPORT_IWARP);
	struct vb_transport *transport = device->transports[VB_TRANSPORT_IWARP];

	if (!err)
		return transport->ops->take_over(transport, qp, handover, fd);
	close(fd);
	return err;
}

/* The index of the host's port that a path leads to, or -1. */
static int find_owner(const struct vb_nic *nic, const struct vb_path *path)
{
	unsigned by_lid = path->dlid - 1u;

	if (nic->hca.kind != VB_KIND_IB)
		return vb_port_has_gid(&nic->port, &path->dest)
			       ? nic->port.index
			       : vb_host_find_port(nic->host, &path->dest);
	if (by_lid >= vb_load_acquire(&nic->host->port_count) ||
	    (path->global && !vb_port_has_gid(&nic->host->ports[by_lid], &path->dest)))
		return -1;
	return (int)by_lid;
}

/* Linux looks for the next hop as a QP enters RTR, and as an address handle is made. */
static int check_route(const struct vb_nic *nic, const struct vb_path *path)
{
	const struct vb_addr *dest = &path->dest;

	/* The transport explains a source of the wrong family. */
	if (vb_addr_is_multicast(dest) || vb_addr_is_ipv4(dest) != vb_addr_is_ipv4(&path->source) ||
	    vb_routing_reaches(nic->host, &nic->port, &path->source, dest))
		return 0;
	vb_warn(VB_NO_ROUTE, vb_addr_format(dest).text, nic->port.netdev);
	return -ENETUNREACH;
}

int vb_route_resolve(struct vb_hca *hca, const struct ibv_ah_attr *attr, struct vb_path *path)
{
	const struct vb_nic *nic = &vb_device_of(hca)->nic;
	const struct vb_port *port = &nic->port;
	unsigned index = path->global ? attr->grh.sgid_index : 0;
	int owner;

	if (index >= port->gid_count || vb_addr_is_any(&port->gids[index]))
		return vb_refuse(index < VB_GIDS ? ENODATA : EINVAL, "there is no GID %u", index);
	path->source = port->gids[index];
	path->slid = port->lid;
	owner = find_owner(nic, path);
	path->local = owner >= 0;
	path->port = path->local ? (uint8_t)owner : port->index;
	return path->local ? 0 : check_route(nic, path);
}
