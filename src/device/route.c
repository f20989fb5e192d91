#include "device/route.h"

#include "device/datagram.h"
#include "device/transports.h"
#include "util/log.h"

#include <errno.h>
#include <unistd.h>

static enum vb_transport_id choose(const struct vb_device *device, const struct vb_qp *qp)
{
	if (qp->hca->kind == VB_KIND_IWARP)
		return VB_TRANSPORT_IWARP;
	/* An InfiniBand LID that is not ours leads nowhere, and the QP finds that out by retrying.
	 */
	if (qp->hca->kind == VB_KIND_IB ||
	    (qp->path.local && !vb_device_is_wired(device, vb_qpn_slot(qp->attr.dest_qp_num))))
		return VB_TRANSPORT_SHM;
	return VB_TRANSPORT_ROCE;
}

int vb_route_connect(struct vb_hca *hca, struct vb_qp *qp)
{
	struct vb_device *device = vb_device_of(hca);
	enum vb_transport_id id = choose(device, qp);
	int err;

	if (qp->type == IBV_QPT_UD)
		return vb_datagram_connect(device, qp);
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

int vb_route_resolve(struct vb_hca *hca, const struct ibv_ah_attr *attr, struct vb_path *path)
{
	const struct vb_port *port = &vb_device_of(hca)->nic.port;
	unsigned index = path->global ? attr->grh.sgid_index : 0;

	if (index >= port->gid_count || vb_addr_is_any(&port->gids[index]))
		return vb_refuse(index < VB_GIDS ? ENODATA : EINVAL, "there is no GID %u", index);
	path->source = port->gids[index];
	path->slid = port->lid;
	if (hca->kind == VB_KIND_IB) {
		path->local = path->dlid == port->lid &&
			      (!path->global || vb_port_has_gid(port, &path->dest));
		return 0;
	}
	path->local = vb_port_has_gid(port, &path->dest);
	return 0;
}
