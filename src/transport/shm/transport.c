#include "transport/shm/ring.h"

#include <errno.h>
#include <stdlib.h>

static int open_transport(struct vb_nic *nic, struct vb_transport **transport)
{
	struct vb_shm *shm = malloc(sizeof(*shm));

	if (!shm)
		return -ENOMEM;
	*shm = (struct vb_shm){
		.hca = &nic->hca,
		.loop = nic->loop,
		.ipc = nic->ipc,
		.strict = nic->config->strict_recovery,
		.answered = vb_connection_answered,
		.resume = vb_connections_resume,
	};
	vb_list_init(&shm->ringed);
	*transport = &shm->base;
	return 0;
}

static void close_transport(struct vb_transport *transport)
{
	if (transport->nic->inherited)
		return;
	vb_rings_drop(vb_shm_of(transport), true);
	free(vb_shm_of(transport));
}

static void process_events(struct vb_transport *transport, bool peers_exited)
{
	struct vb_shm *shm = vb_shm_of(transport);
	const struct vb_nic *nic = transport->nic;

	for (unsigned i = 0; i < vb_load(&nic->host->port_count); i++)
		vb_store(&shm->cut_off[i], !nic->port.up || !nic->host->ports[i].up);
	if (peers_exited)
		vb_rings_drop(shm, false);
	vb_rings_discover(shm);
}

const struct vb_transport_ops vb_shm_ops = {
	.open = open_transport,
	.close = close_transport,
	.process_events = process_events,
	.connect = vb_shm_connect,
	.send_datagram = vb_shm_send_datagram,
};
