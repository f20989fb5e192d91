#include "device/transports.h"

int vb_transport_open(struct vb_device *device, enum vb_transport_id id)
{
	static const struct vb_transport_ops *const tables[VB_TRANSPORTS] = {
		[VB_TRANSPORT_SHM] = &vb_shm_ops,
		[VB_TRANSPORT_ROCE] = &vb_roce_ops,
		[VB_TRANSPORT_IWARP] = &vb_iwarp_ops,
	};
	struct vb_transport *transport;
	int err;

	if (device->transports[id])
		return 0;
	err = tables[id]->open(&device->nic, &transport);
	if (err)
		return err;
	*transport = (struct vb_transport){ tables[id], &device->nic };
	device->transports[id] = transport;
	transport->ops->process_events(transport, false);
	return 0;
}

void vb_transports_process_events(struct vb_device *device, bool peers_exited)
{
	for (size_t id = 0; id < VB_TRANSPORTS; id++) {
		struct vb_transport *transport = device->transports[id];

		if (transport)
			transport->ops->process_events(transport, peers_exited);
	}
}

void vb_transports_flush(struct vb_device *device)
{
	for (size_t id = 0; id < VB_TRANSPORTS; id++) {
		struct vb_transport *transport = device->transports[id];

		if (transport && transport->ops->flush)
			transport->ops->flush(transport);
	}
}

void vb_transports_close(struct vb_device *device)
{
	for (size_t id = 0; id < VB_TRANSPORTS; id++) {
		struct vb_transport *transport = device->transports[id];

		if (transport)
			transport->ops->close(transport);
		device->transports[id] = NULL;
	}
}
