#include "device/route.h"

#include "transport/iwarp/transport.h"
#include "transport/roce/transport.h"
#include "transport/shm/shm.h"
#include "util/log.h"

#include <errno.h>

int vb_route_connect(struct vb_hca *hca, struct vb_qp *qp)
{
	struct vb_device *device = vb_device_of(hca);

	if (hca->kind == VB_KIND_IWARP)
		return vb_stream_connect(device, qp);
	if (qp->type == IBV_QPT_UD)
		return vb_datagram_connect(device, qp);
	/* An InfiniBand LID that is not ours leads nowhere, and the QP finds that out by retrying.
	 */
	if (hca->kind == VB_KIND_IB ||
	    (qp->path.local && !vb_route_is_wired(device, vb_qpn_slot(qp->attr.dest_qp_num))))
		return vb_shm_connect(device->shm, qp);
	return vb_wire_connect(device, qp);
}

int vb_route_resolve(struct vb_hca *hca, const struct ibv_ah_attr *attr, struct vb_path *path)
{
	const struct vb_port *port = &vb_device_of(hca)->port;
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
