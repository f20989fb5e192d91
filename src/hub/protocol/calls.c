/* The calls of the hub's own service. */
#include "hub/protocol/protocol.h"

int vb_link_join(struct vb_link *link, int segment_fd, int doorbell_fd, vb_process_id *id)
{
	int fds[] = { segment_fd, doorbell_fd };
	struct vb_call call = { .type = VB_HOST_JOIN,
				.fds = fds,
				.fd_count = VB_LEN(fds),
				.reply = id,
				.reply_size = sizeof(*id) };

	return vb_link_call(link, &call);
}

int vb_link_find_peer(struct vb_link *link, uint32_t slot, struct vb_peer_info *peer)
{
	struct vb_call call = { .type = VB_HOST_FIND_PEER,
				.request = &slot,
				.request_size = sizeof(slot),
				.reply = &peer->id,
				.reply_size = sizeof(peer->id) };
	int err = vb_link_call(link, &call);

	peer->segment_fd = err ? -1 : call.reply_fds[0];
	peer->doorbell_fd = err ? -1 : call.reply_fds[1];
	return err;
}

static int call_by_name(struct vb_link *link, struct vb_call *call, vb_process_id owner,
			uint64_t name)
{
	struct vb_name_request request = { .name = name, .owner = owner };
	struct vb_call named = *call;
	int err;

	named.request = &request;
	named.request_size = sizeof(request);
	err = vb_link_call(link, &named);
	return named.reply_fd_count ? named.reply_fds[0] : err;
}

int vb_link_publish(struct vb_link *link, uint64_t name, int fd)
{
	struct vb_call call = { .type = VB_HOST_PUBLISH, .fds = &fd, .fd_count = 1 };

	return call_by_name(link, &call, 0, name);
}

int vb_link_withdraw(struct vb_link *link, uint64_t name)
{
	return call_by_name(link, &(struct vb_call){ .type = VB_HOST_WITHDRAW }, 0, name);
}

int vb_link_fetch(struct vb_link *link, vb_process_id owner, uint64_t name)
{
	return call_by_name(link, &(struct vb_call){ .type = VB_HOST_FETCH }, owner, name);
}

static int call_for_group(struct vb_link *link, uint32_t type, uint32_t qpn,
			  const struct vb_addr *group)
{
	struct vb_group_request request = { *group, qpn };
	struct vb_call call = { .type = type,
				.request = &request,
				.request_size = sizeof(request) };

	return vb_link_call(link, &call);
}

int vb_link_attach(struct vb_link *link, uint32_t qpn, const struct vb_addr *group)
{
	return call_for_group(link, VB_HOST_ATTACH, qpn, group);
}

int vb_link_detach(struct vb_link *link, uint32_t qpn, const struct vb_addr *group)
{
	return call_for_group(link, VB_HOST_DETACH, qpn, group);
}

int vb_link_counters(struct vb_link *link, uint64_t totals[VB_COUNTER_COUNT])
{
	struct vb_call call = { .type = VB_HOST_COUNTERS,
				.reply = totals,
				.reply_size = VB_COUNTER_COUNT * sizeof(*totals) };

	return vb_link_call(link, &call);
}

int vb_link_processes(struct vb_link *link, struct vb_process_info processes[VB_SLOTS])
{
	struct vb_call call = { .type = VB_HOST_PROCESSES,
				.reply = processes,
				.reply_size = VB_SLOTS * sizeof(*processes) };

	return vb_link_call(link, &call);
}
