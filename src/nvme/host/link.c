#include "nvme/host/link.h"

#include "util/assert.h"
#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define RESOLVE_MS 2000
/* A command's response proves that it arrived, so few sends need completions of their own. */
#define SIGNAL_EVERY 16

struct vb_nvme_send {
	struct ibv_send_wr wr;
	struct ibv_sge sge[2];
};

int vb_nvme_path_fail(struct vb_nvme_path *path, int err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(path->error, sizeof(path->error), format, args);
	va_end(args);
	return err;
}

static int system_failure(struct vb_nvme_link *link, int err, const char *what)
{
	return vb_nvme_path_fail(link->path, vb_negative_errno(err), "cannot %s: %s", what,
				 strerror(err));
}

void vb_nvme_path_release(struct vb_nvme_path *path)
{
	vb_nvme_region_deregister(&path->memory);
	if (path->pd)
		ibv_dealloc_pd(path->pd);
	path->pd = NULL;
}

static int rejected(struct vb_nvme_link *link, const struct vb_nvme_event *event)
{
	struct vb_nvme_cm_reject reply;

	memcpy(&reply, event->private_data, sizeof(reply));
	link->rejection = le16toh(reply.status);
	if (!vb_nvme_cm_status_text(link->rejection))
		return vb_nvme_path_fail(
			link->path, -ECONNREFUSED,
			"the connection was refused; is a target listening there?");
	return vb_nvme_path_fail(link->path, -ECONNREFUSED, "the target refused a queue: %s",
				 vb_nvme_cm_status_text(link->rejection));
}

static int unexpected(struct vb_nvme_link *link, const struct vb_nvme_event *event)
{
	switch (event->cm.event) {
	case RDMA_CM_EVENT_REJECTED:
		return rejected(link, event);
	case RDMA_CM_EVENT_DISCONNECTED:
		return vb_nvme_path_fail(link->path, -ECONNRESET, "the target disconnected");
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
		return vb_nvme_path_fail(link->path, -EHOSTUNREACH,
					 "no RDMA device has a route there");
	case RDMA_CM_EVENT_UNREACHABLE:
		return vb_nvme_path_fail(link->path, -EHOSTUNREACH, "nothing answers there");
	default:
		return vb_nvme_path_fail(link->path, -ECONNABORTED, "%s, with status %d",
					 rdma_event_str(event->cm.event), event->cm.status);
	}
}

static int register_path(struct vb_nvme_link *link)
{
	struct vb_nvme_path *path = link->path;
	int err;

	if (path->pd)
		return 0;
	path->pd = ibv_alloc_pd(link->qp.id->verbs);
	if (!path->pd)
		return system_failure(link, errno, "allocate a protection domain");
	err = vb_nvme_region_register(&path->memory, path->pd,
				      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	return err ? system_failure(link, -err, "register the buffer (see 'ulimit -l')") : 0;
}

static int post_receives(struct vb_nvme_link *link, struct vb_nvme_completion *const slots[],
			 int count)
{
	struct ibv_recv_wr wrs[VB_NVME_LINK_BATCH], *bad;
	struct ibv_sge sges[VB_NVME_LINK_BATCH];
	int err;

	for (int i = 0; i < count; i++) {
		sges[i] = vb_nvme_region_sge(&link->memory, slots[i], sizeof(*slots[i]));
		wrs[i] = (struct ibv_recv_wr){ .wr_id = (uintptr_t)slots[i],
					       .next = i + 1 < count ? &wrs[i + 1] : NULL,
					       .sg_list = &sges[i],
					       .num_sge = 1 };
	}
	err = ibv_post_recv(link->qp.id->qp, wrs, &bad);
	return err ? system_failure(link, err, "post a receive") : 0;
}

static int create_queue(struct vb_nvme_link *link, uint32_t depth)
{
	uint32_t sends = (uint32_t)vb_pow2_ceil(depth + 2 * SIGNAL_EVERY);
	const struct ibv_qp_cap cap = { .max_send_wr = sends,
					.max_recv_wr = depth,
					.max_send_sge = 2,
					.max_recv_sge = 1,
					.max_inline_data = sizeof(struct vb_nvme_command) };
	size_t commands_size = sends * sizeof(struct vb_nvme_command);
	int err = vb_nvme_qp_create(&link->qp, link->path->pd, cap);

	if (!err)
		err = vb_nvme_region_map(&link->memory,
					 commands_size + depth * sizeof(struct vb_nvme_completion));
	if (!err)
		err = vb_nvme_region_register(&link->memory, link->path->pd, 0);
	link->send_mask = sends - 1;
	link->sends = calloc(sends, sizeof(*link->sends));
	if (err || !link->sends)
		return system_failure(link, err ? -err : ENOMEM, "make a queue");
	for (uint32_t i = 0; i < depth && !err; i++) {
		struct vb_nvme_completion *slot =
			(struct vb_nvme_completion *)(link->memory.base + commands_size) + i;

		err = post_receives(link, &slot, 1);
	}
	return err;
}

int vb_nvme_link_start(struct vb_nvme_link *link, struct vb_nvme_path *path,
		       const struct vb_nvme_cm_request *request)
{
	*link = (struct vb_nvme_link){ .state = VB_NVME_LINK_AWAIT_ADDRESS,
				       .request = *request,
				       .path = path,
				       .events = vb_nvme_events_open() };
	if (!link->events && errno == ENODEV)
		return vb_nvme_path_fail(
			path, -ENODEV,
			"there is no RDMA device; start the program with 'verbena run --'");
	if (!link->events || rdma_create_id(link->events, &link->qp.id, NULL, RDMA_PS_TCP))
		return system_failure(link, errno, "reach the RDMA connection manager");
	if (rdma_resolve_addr(link->qp.id, NULL, (struct sockaddr *)&path->target.socket,
			      RESOLVE_MS))
		return system_failure(link, errno, "find an RDMA device for that address");
	return 0;
}

static int request_connection(struct vb_nvme_link *link)
{
	struct rdma_conn_param param = { .private_data = &link->request,
					 .private_data_len = sizeof(link->request),
					 .responder_resources = RDMA_MAX_RESP_RES,
					 .flow_control = 1,
					 .retry_count = VB_NVME_RETRIES,
					 .rnr_retry_count = VB_NVME_RETRIES };
	int err = register_path(link);

	if (!err)
		err = create_queue(link, le16toh(link->request.host_receive_size));
	if (!err && rdma_connect(link->qp.id, &param))
		err = system_failure(link, errno, "connect");
	return err;
}

static int take_event(struct vb_nvme_link *link)
{
	static const enum rdma_cm_event_type awaited[] = {
		[VB_NVME_LINK_AWAIT_ADDRESS] = RDMA_CM_EVENT_ADDR_RESOLVED,
		[VB_NVME_LINK_AWAIT_ROUTE] = RDMA_CM_EVENT_ROUTE_RESOLVED,
		[VB_NVME_LINK_AWAIT_ACCEPT] = RDMA_CM_EVENT_ESTABLISHED,
	};
	struct vb_nvme_event event;
	int err = vb_nvme_event_get(link->events, &event);

	if (err)
		return err == -EAGAIN
			       ? 0
			       : system_failure(link, -err, "reach the RDMA connection manager");
	if (link->state == VB_NVME_LINK_OPEN || event.cm.event != awaited[link->state])
		return unexpected(link, &event);
	link->state++;
	if (link->state == VB_NVME_LINK_AWAIT_ROUTE && rdma_resolve_route(link->qp.id, RESOLVE_MS))
		return system_failure(link, errno, "find a route");
	return link->state == VB_NVME_LINK_AWAIT_ACCEPT ? request_connection(link) : 0;
}

void vb_nvme_link_close(struct vb_nvme_link *link)
{
	vb_nvme_qp_destroy(&link->qp);
	if (link->events)
		rdma_destroy_event_channel(link->events);
	vb_nvme_region_free(&link->memory);
	free(link->sends);
	memset(link, 0, sizeof(*link));
}

/* A queue of N entries is full with N - 1 commands. */
struct vb_nvme_cm_request vb_nvme_link_request(uint16_t qid, uint32_t depth, uint16_t controller_id)
{
	return (struct vb_nvme_cm_request){ .qid = htole16(qid),
					    .host_receive_size = htole16((uint16_t)(depth + 1)),
					    .host_last_entry = htole16((uint16_t)depth),
					    .controller_id = htole16(controller_id) };
}

struct vb_nvme_sgl vb_nvme_link_sgl(const struct vb_nvme_link *link, const void *data,
				    uint32_t length)
{
	return vb_nvme_sgl_keyed((uintptr_t)data, length, length ? link->path->memory.mr->rkey : 0);
}

void vb_nvme_link_send(struct vb_nvme_link *link, const struct vb_nvme_command *command,
		       const void *data, uint32_t length)
{
	uint32_t index = link->prepared & link->send_mask;
	struct vb_nvme_command *slot = (struct vb_nvme_command *)link->memory.base + index;
	struct vb_nvme_send *send = &link->sends[index];

	vb_assert(vb_nvme_link_can_send(link));
	*slot = *command;
	send->sge[0] = vb_nvme_region_sge(&link->memory, slot, sizeof(*slot));
	send->sge[1] = vb_nvme_region_sge(&link->path->memory, data, length);
	send->wr.wr_id = ++link->prepared;
	send->wr.next = &link->sends[link->prepared & link->send_mask].wr;
	send->wr.sg_list = send->sge;
	send->wr.num_sge = length ? 2 : 1;
	send->wr.opcode = IBV_WR_SEND;
	send->wr.send_flags = length ? 0 : link->qp.inline_flag;
	if (link->prepared - link->signalled == SIGNAL_EVERY) {
		send->wr.send_flags |= IBV_SEND_SIGNALED;
		link->signalled = link->prepared;
	}
}

int vb_nvme_link_post(struct vb_nvme_link *link)
{
	struct ibv_send_wr *first = &link->sends[link->posted & link->send_mask].wr, *bad;
	int err;

	if (link->posted == link->prepared)
		return 0;
	link->sends[(link->prepared - 1) & link->send_mask].wr.next = NULL;
	link->posted = link->prepared;
	err = ibv_post_send(link->qp.id->qp, first, &bad);
	return err ? system_failure(link, err, "send a command") : 0;
}

static int poll_cq(struct vb_nvme_link *link, struct ibv_cq *cq, int most, struct ibv_wc *wcs)
{
	int count = ibv_poll_cq(cq, most, wcs);

	if (count < 0)
		return vb_nvme_path_fail(link->path, -EIO, "the RDMA device failed");
	for (int i = 0; i < count; i++) {
		if (wcs[i].status == IBV_WC_WR_FLUSH_ERR)
			return vb_nvme_path_fail(link->path, -ECONNRESET, "the connection broke");
		if (wcs[i].status != IBV_WC_SUCCESS)
			return vb_nvme_path_fail(link->path, -ECONNRESET,
						 "the connection broke: %s",
						 ibv_wc_status_str(wcs[i].status));
	}
	return count;
}

int vb_nvme_link_poll(struct vb_nvme_link *link, struct vb_nvme_completion *completions, int most)
{
	struct vb_nvme_completion *slots[VB_NVME_LINK_BATCH];
	struct ibv_wc wcs[VB_NVME_LINK_BATCH];
	int count = vb_nvme_link_post(link);

	if (count == 0 && link->completed != link->signalled)
		count = poll_cq(link, link->qp.send_cq, VB_NVME_LINK_BATCH, wcs);
	if (count < 0)
		return count;
	if (count)
		link->completed = (uint32_t)wcs[count - 1].wr_id;

	count = poll_cq(link, link->qp.recv_cq, VB_MIN(most, VB_NVME_LINK_BATCH), wcs);
	if (count <= 0)
		return count;
	for (int i = 0; i < count; i++) {
		if (wcs[i].byte_len != sizeof(*completions))
			return vb_nvme_path_fail(link->path, -EPROTO, "a response had %u bytes",
						 wcs[i].byte_len);
		slots[i] = vb_pointer(wcs[i].wr_id);
		completions[i] = *slots[i];
	}
	return post_receives(link, slots, count) ? -EIO : count;
}

int vb_nvme_link_arm(struct vb_nvme_link *link)
{
	if (!link->armed && vb_nvme_qp_arm(&link->qp))
		return vb_nvme_path_fail(link->path, -EIO, "the RDMA device failed");
	link->armed = true;
	return 0;
}

void vb_nvme_link_fds(const struct vb_nvme_link *link, struct pollfd fds[VB_NVME_LINK_FDS])
{
	fds[0] = (struct pollfd){ .fd = link->armed ? link->qp.channel->fd : -1, .events = POLLIN };
	fds[1] = (struct pollfd){ .fd = link->events ? link->events->fd : -1, .events = POLLIN };
}

int vb_nvme_link_wake(struct vb_nvme_link *link, const struct pollfd fds[VB_NVME_LINK_FDS])
{
	/* What arrived before a disconnection comes first. */
	if (!fds[0].revents)
		return fds[1].revents ? take_event(link) : 0;
	link->armed = false;
	if (vb_nvme_qp_clear(&link->qp))
		return vb_nvme_path_fail(link->path, -EIO, "the RDMA device failed");
	return 0;
}
