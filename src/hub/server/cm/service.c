/* The connection manager's place in the hub. */
#include "hub/server/cm/ib.h"
#include "hub/server/cm/id.h"

#include <errno.h>

static void reply_with_fd(struct vb_serve *call, int fd)
{
	call->reply_fds[0] = fd;
	call->reply_fd_count = 1;
	call->close_reply_fds = true;
}

static int serve_open(struct vb_hub *hub, struct vb_serve *call)
{
	int fd = vb_cma_backend_of(hub) ? vb_channel_open(call->client) : -ENODEV;

	if (fd < 0)
		return fd;
	reply_with_fd(call, fd);
	return 0;
}

static int serve_command(struct vb_serve *call)
{
	int fd;

	if (call->request_size != sizeof(struct vb_ucma_request))
		return -EINVAL;
	fd = vb_ucma_serve(call->client, call->request, call->reply);
	call->reply_size = sizeof(struct vb_ucma_reply);
	if (fd >= 0)
		reply_with_fd(call, fd);
	return 0;
}

static int serve_resignal(struct vb_serve *call)
{
	struct vb_channel *channel;

	if (call->request_size != sizeof(uint64_t))
		return -EINVAL;
	channel = vb_channel_find(*(const uint64_t *)call->request);
	if (!channel)
		return -ENOENT;
	vb_channel_signal(channel);
	return 0;
}

static int serve_list(struct vb_serve *call)
{
	size_t count;

	if (call->request_size != sizeof(uint32_t))
		return -EINVAL;
	count = vb_id_list(call->client->port, *(const uint32_t *)call->request, call->reply,
			   VB_CALL_MAX_BYTES / sizeof(struct vb_cma_connection));
	call->reply_size = count * sizeof(struct vb_cma_connection);
	return (int)count;
}

static int serve_device_state(struct vb_serve *call)
{
	const struct vb_cm_device_state *state = call->request;
	struct vb_client *client = call->client;
	const struct vb_hub_port *port;

	if (call->request_size != sizeof(*state) || state->device >= client->config.device_count)
		return -EINVAL;
	port = client->ports[state->device];
	if (state->failed) {
		client->failed_ports |= vb_port_bit(port);
		vb_ids_lose_device(port, client);
	} else {
		client->failed_ports &= ~vb_port_bit(port);
	}
	return 0;
}

static void port_changed(struct vb_hub *hub)
{
	static uint32_t removals[VB_MAX_PORTS];

	vb_for_each_port(port, hub) {
		if (removals[port->shared->index] != port->shared->removals)
			vb_ids_lose_device(port, NULL);
		removals[port->shared->index] = port->shared->removals;
	}
}

static int serve(struct vb_hub *hub, struct vb_serve *call)
{
	switch (call->type) {
	case VB_CM_OPEN:
		return serve_open(hub, call);
	case VB_CM_COMMAND:
		return serve_command(call);
	case VB_CM_RESIGNAL:
		return serve_resignal(call);
	case VB_CM_LIST:
		return serve_list(call);
	case VB_CM_DEVICE_STATE:
		return serve_device_state(call);
	default:
		return -EOPNOTSUPP;
	}
}

static int start(struct vb_hub *hub)
{
	vb_ports_init();
	vb_ib_start(hub);
	return 0;
}

static void client_left(struct vb_hub *hub VB_UNUSED, struct vb_client *client)
{
	vb_channel_close_all(client);
}

static bool busy(struct vb_hub *hub VB_UNUSED)
{
	return vb_ib_busy();
}

static void stop(struct vb_hub *hub VB_UNUSED)
{
	vb_channel_close_all(NULL);
	vb_ib_stop();
	vb_id_free_table();
}

static struct vb_hub_service cm_service = {
	.base = VB_SERVICE_CM,
	.start = start,
	.serve = serve,
	.client_left = client_left,
	.port_changed = port_changed,
	.busy = busy,
	.stop = stop,
};
VB_HUB_SERVICE(cm_service)
