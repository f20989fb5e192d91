/* The list of backends. */
#include "hub/server/cm/id.h"

static struct vb_cma_backend *backends;

void vb_cma_register(struct vb_cma_backend *backend)
{
	backend->next = backends;
	backends = backend;
}

const struct vb_cma_backend *vb_cma_backend_of(const struct vb_hub *hub)
{
	const struct vb_cma_backend *backend = backends;

	while (backend && backend->kinds[0] != hub->config.kind &&
	       backend->kinds[1] != hub->config.kind)
		backend = backend->next;
	return backend;
}
