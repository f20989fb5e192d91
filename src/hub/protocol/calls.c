/* The calls of the hub's own service. */
#include "hub/protocol/protocol.h"

int vb_hub_client_join(struct vb_hub_client *client, int queue_mem_fd, int doorbell_fd,
		       vb_process_id *id)
{
	int fds[] = { queue_mem_fd, doorbell_fd };
	struct vb_call call = { .type = VB_HOST_JOIN,
				.fds = fds,
				.fd_count = VB_LEN(fds),
				.reply = id,
				.reply_size = sizeof(*id) };

	vb_hub_client_show(client, VB_OBSERVER_QUEUE_MEM, queue_mem_fd);
	return vb_hub_client_call(client, &call);
}

int vb_hub_client_find_peer(struct vb_hub_client *client, uint32_t slot, struct vb_peer_info *peer)
{
	struct vb_call call = { .type = VB_HOST_FIND_PEER,
				.request = &slot,
				.request_size = sizeof(slot),
				.reply = &peer->id,
				.reply_size = sizeof(peer->id) };
	int err = vb_hub_client_call(client, &call);

	peer->queue_mem_fd = err ? -1 : call.reply_fds[0];
	peer->doorbell_fd = err ? -1 : call.reply_fds[1];
	return err;
}

static int call_by_name(struct vb_hub_client *client, struct vb_call *call, vb_process_id owner,
			uint64_t name)
{
	struct vb_name_request request = { .name = name, .owner = owner };
	struct vb_call named = *call;
	int err;

	named.request = &request;
	named.request_size = sizeof(request);
	err = vb_hub_client_call(client, &named);
	return named.reply_fd_count ? named.reply_fds[0] : err;
}

int vb_hub_client_publish(struct vb_hub_client *client, uint64_t name, int fd)
{
	struct vb_call call = { .type = VB_HOST_PUBLISH, .fds = &fd, .fd_count = 1 };

	return call_by_name(client, &call, 0, name);
}

int vb_hub_client_withdraw(struct vb_hub_client *client, uint64_t name)
{
	return call_by_name(client, &(struct vb_call){ .type = VB_HOST_WITHDRAW }, 0, name);
}

int vb_hub_client_fetch(struct vb_hub_client *client, vb_process_id owner, uint64_t name)
{
	return call_by_name(client, &(struct vb_call){ .type = VB_HOST_FETCH }, owner, name);
}

static int call_for_group(struct vb_hub_client *client, uint32_t type, uint32_t qpn,
			  const struct vb_addr *group)
{
	struct vb_group_request request = { *group, qpn };
	struct vb_call call = { .type = type,
				.request = &request,
				.request_size = sizeof(request) };

	return vb_hub_client_call(client, &call);
}

int vb_hub_client_attach(struct vb_hub_client *client, uint32_t qpn, const struct vb_addr *group)
{
	return call_for_group(client, VB_HOST_ATTACH, qpn, group);
}

int vb_hub_client_detach(struct vb_hub_client *client, uint32_t qpn, const struct vb_addr *group)
{
	return call_for_group(client, VB_HOST_DETACH, qpn, group);
}

int vb_hub_client_counters(struct vb_hub_client *client, uint64_t totals[VB_COUNTER_COUNT])
{
	struct vb_call call = { .type = VB_HOST_COUNTERS,
				.reply = totals,
				.reply_size = VB_COUNTER_COUNT * sizeof(*totals) };

	return vb_hub_client_call(client, &call);
}

int vb_hub_client_processes(struct vb_hub_client *client,
			    struct vb_process_info processes[VB_SLOTS])
{
	struct vb_call call = { .type = VB_HOST_PROCESSES,
				.reply = processes,
				.reply_size = VB_SLOTS * sizeof(*processes) };

	return vb_hub_client_call(client, &call);
}

int vb_hub_client_port(struct vb_hub_client *client, struct vb_port *port)
{
	int index = vb_hub_client_call(client, &(struct vb_call){ .type = VB_HOST_PORT });

	memset(port, 0, sizeof(*port));
	if (index >= 0)
		vb_host_port(vb_hub_client_host(client), (unsigned)index, port);
	return VB_MIN(index, 0);
}
