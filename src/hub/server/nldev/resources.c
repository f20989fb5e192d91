/* What `rdma resource` shows: each process's answer to the latest census, and the rdma_cm ids. */
#include "hub/server/cm/id.h"
#include "hub/server/nldev/nldev.h"

#include <errno.h>
#include <stdlib.h>

/* Values of Linux's enum rdma_cm_state, which is ABI without a header. */
enum {
	CM_IDLE = 0,
	CM_ADDR_RESOLVED = 2,
	CM_ROUTE_RESOLVED = 4,
	CM_CONNECT = 5,
	CM_DISCONNECT = 6,
	CM_ADDR_BOUND = 7,
	CM_LISTEN = 8,
};

/* `rdma` leaves out an SRQ whose list of QPs takes more than 255 characters, or is empty. */
#define MAX_QP_RANGES 14

static struct census_answer {
	uint32_t census;
	bool whole;
	size_t count;
	struct vb_resource *resources;
} answers[VB_SLOTS];

static const struct resource_form {
	const char *name;
	uint16_t command, table, entry, number;
} forms[VB_RESOURCE_KINDS] = {
#define FORM(KIND, name, NUMBER)                                                                   \
	[VB_RESOURCE_##KIND] = { name, RDMA_NLDEV_CMD_RES_##KIND##_GET,                            \
				 RDMA_NLDEV_ATTR_RES_##KIND, RDMA_NLDEV_ATTR_RES_##KIND##_ENTRY,   \
				 RDMA_NLDEV_ATTR_RES_##NUMBER }
	FORM(PD, "pd", PDN),	      FORM(CQ, "cq", CQN), FORM(QP, "qp", LQPN),
	FORM(CM_ID, "cm_id", CM_IDN), FORM(MR, "mr", MRN), FORM(CTX, "ctx", CTXN),
	FORM(SRQ, "srq", SRQN),
#undef FORM
};

/* One kind of resource on its way into a reply. Without a reply they are only counted. */
struct resource_listing {
	struct vb_nldev_reply *reply;
	unsigned device;
	const struct resource_form *form;
	int64_t wanted; /* the one number that was asked for, or -1 */
	bool by_port;	/* only those that have a port were asked for */
	uint64_t count;
	struct nlattr *table, *entry;
	int err;
};

int vb_census_take(const struct vb_client *client, const struct vb_census_page *page, size_t size)
{
	struct census_answer *answer = &answers[vb_process_slot(client->id)];
	const size_t header = offsetof(struct vb_census_page, resources);
	size_t count = (size - header) / sizeof(struct vb_resource);
	struct vb_resource *grown;

	if (!client->id || size < header)
		return -EINVAL;
	if (page->first)
		answer->count = 0;
	grown = reallocarray(answer->resources, answer->count + count + 1, sizeof(*grown));
	if (!grown)
		return -ENOMEM;
	memcpy(grown + answer->count, page->resources, count * sizeof(*grown));
	*answer = (struct census_answer){ page->census, page->last, answer->count + count, grown };
	return 0;
}

void vb_census_forget(const struct vb_client *client)
{
	struct census_answer *answer = &answers[vb_process_slot(client->id)];

	free(answer->resources);
	*answer = (struct census_answer){ 0 };
}

static bool has_answered(const struct vb_client *client, uint32_t census)
{
	const struct census_answer *answer = &answers[vb_process_slot(client->id)];

	return answer->whole && (int32_t)(answer->census - census) >= 0;
}

const struct vb_client *vb_census_awaited(struct vb_hub *hub, uint32_t census)
{
	vb_list_for_each(node, &hub->clients) {
		const struct vb_client *client = vb_container_of(node, struct vb_client, link);

		if (client->id && !has_answered(client, census))
			return client;
	}
	return NULL;
}

static void end_entry(struct resource_listing *listing)
{
	if (!listing->reply->is_dump)
		return;
	vb_netlink_end_nest(listing->reply->open, listing->entry);
	vb_netlink_end_nest(listing->reply->open, listing->table);
}

/* Returns the message to describe the resource in, or NULL if that is not wanted. */
static struct nlmsghdr *begin_entry(struct resource_listing *listing, uint32_t number, pid_t pid)
{
	struct vb_nldev_reply *reply = listing->reply;

	if (listing->wanted >= 0 && listing->wanted != number)
		return NULL;
	listing->count++;
	if (!reply || listing->err)
		return NULL;
	if (listing->count == 1 || reply->open->nlmsg_len > VB_NLDEV_FULL) {
		if (!vb_nldev_begin_device(reply, listing->device)) {
			listing->err = -ENOMEM;
			return NULL;
		}
		if (reply->is_dump)
			listing->table = vb_netlink_begin_nest(reply->open, listing->form->table);
	}
	/* The answer about one resource has no table around it. */
	if (reply->is_dump)
		listing->entry = vb_netlink_begin_nest(reply->open, listing->form->entry);
	VB_NETLINK_PUT(reply->open, listing->form->number, uint32_t, number);
	VB_NETLINK_PUT(reply->open, RDMA_NLDEV_ATTR_RES_PID, uint32_t, (uint32_t)pid);
	return reply->open;
}

static void describe_qp(struct nlmsghdr *message, const struct vb_resource *qp)
{
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, VB_PORT);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_TYPE, uint8_t, qp->type);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_STATE, uint8_t, qp->state);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_SQ_PSN, uint32_t, qp->sq_psn);
	if (qp->type == IBV_QPT_UD)
		return;
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_RQPN, uint32_t, qp->remote_qpn);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_RQ_PSN, uint32_t, qp->rq_psn);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_PATH_MIG_STATE, uint8_t, IBV_MIG_MIGRATED);
}

/* A region's keys are all that a peer needs to use it, so they are never shown. */
static void describe_resource(struct nlmsghdr *message, const struct vb_resource *resource)
{
	if (resource->kind == VB_RESOURCE_PD || resource->kind == VB_RESOURCE_CQ) {
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_USECNT, uint64_t, resource->users);
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_CTXN, uint32_t, resource->parent);
	} else if (resource->kind != VB_RESOURCE_CTX) {
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_PDN, uint32_t, resource->parent);
	}
	if (resource->kind == VB_RESOURCE_CQ)
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_CQE, uint32_t,
			       (uint32_t)resource->size);
	else if (resource->kind == VB_RESOURCE_MR)
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_MRLEN, uint64_t, resource->size);
	else if (resource->kind == VB_RESOURCE_SRQ)
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_TYPE, uint8_t, resource->type);
	else if (resource->kind == VB_RESOURCE_QP)
		describe_qp(message, resource);
}

static void put_qp_range(struct nlmsghdr *message, uint32_t first, uint32_t last)
{
	struct nlattr *entry = vb_netlink_begin_nest(message, RDMA_NLDEV_ATTR_RES_QP_ENTRY);

	if (first == last) {
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_LQPN, uint32_t, first);
	} else {
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_MIN_RANGE, uint32_t, first);
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_MAX_RANGE, uint32_t, last);
	}
	vb_netlink_end_nest(message, entry);
}

static void put_qps_of_srq(struct nlmsghdr *message, const struct census_answer *answer,
			   uint32_t srq)
{
	struct nlattr *table = vb_netlink_begin_nest(message, RDMA_NLDEV_ATTR_RES_QP);
	uint32_t first = 0, last = 0, ranges = 1;

	for (size_t i = 0; i < answer->count && ranges < MAX_QP_RANGES; i++) {
		const struct vb_resource *qp = &answer->resources[i];

		if (!qp->has_srq || qp->srq != srq)
			continue;
		if (first && qp->number != last + 1) {
			put_qp_range(message, first, last);
			ranges++;
			first = 0;
		}
		first = first ? first : qp->number;
		last = qp->number;
	}
	if (first)
		put_qp_range(message, first, last);
	vb_netlink_end_nest(message, table);
}

static void list_process(struct resource_listing *listing, const struct vb_client *process)
{
	const struct census_answer *answer = &answers[vb_process_slot(process->id)];

	for (size_t i = 0; i < answer->count; i++) {
		const struct vb_resource *resource = &answer->resources[i];
		struct nlmsghdr *message =
			resource->kind == listing->form - forms
				? begin_entry(listing, resource->number, process->pid)
				: NULL;

		if (!message)
			continue;
		describe_resource(message, resource);
		if (resource->kind == VB_RESOURCE_SRQ)
			put_qps_of_srq(message, answer, resource->number);
		end_entry(listing);
	}
}

static void put_endpoint(struct nlmsghdr *message, uint16_t type,
			 const struct vb_endpoint *endpoint)
{
	struct sockaddr_storage name = { 0 };

	vb_addr_to_socket(&endpoint->addr, endpoint->port, 0, &name);
	vb_netlink_put(message, type, &name, sizeof(name));
}

static void list_id(const struct vb_id *id, void *argument)
{
	static const uint8_t states[] = {
		[VB_ID_IDLE] = CM_IDLE,
		[VB_ID_BOUND] = CM_ADDR_BOUND,
		[VB_ID_LISTENING] = CM_LISTEN,
		[VB_ID_ADDR_RESOLVED] = CM_ADDR_RESOLVED,
		[VB_ID_ROUTE_RESOLVED] = CM_ROUTE_RESOLVED,
		[VB_ID_CONNECTING] = CM_CONNECT,
		[VB_ID_ESTABLISHED] = CM_CONNECT,
		[VB_ID_CLOSED] = CM_DISCONNECT,
	};
	struct resource_listing *listing = argument;
	struct nlmsghdr *message;

	/* Linux counts an id once it has a device, and a listener on each that it serves. */
	if (!id->has_device && (id->state != VB_ID_LISTENING || listing->by_port))
		return;
	message = begin_entry(listing, id->handle, id->cma.client->pid);
	if (!message)
		return;
	if (id->has_device)
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, VB_PORT);
	if (id->qpn) {
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_LQPN, uint32_t, id->qpn);
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_TYPE, uint8_t,
			       (uint8_t)id->cma.qp_type);
	}
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_PS, uint32_t, id->cma.port_space);
	VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_STATE, uint8_t, states[id->state]);
	put_endpoint(message, RDMA_NLDEV_ATTR_RES_SRC_ADDR, &id->cma.local);
	if (id->state >= VB_ID_ADDR_RESOLVED)
		put_endpoint(message, RDMA_NLDEV_ATTR_RES_DST_ADDR, &id->cma.remote);
	end_entry(listing);
}

static void list(struct resource_listing *listing, const struct vb_nldev_reply *question)
{
	const struct vb_hub_port *port = question->client->ports[listing->device];

	if (listing->form == &forms[VB_RESOURCE_CM_ID]) {
		vb_ids_visit(port, list_id, listing);
		return;
	}
	vb_list_for_each(node, &question->client->hub->clients) {
		const struct vb_client *process = vb_container_of(node, struct vb_client, link);

		if (process->id && process->port == port &&
		    has_answered(process, question->query->census))
			list_process(listing, process);
	}
}

int vb_nldev_list(struct vb_nldev_reply *reply, unsigned device)
{
	struct resource_listing listing = { .reply = reply, .device = device, .form = forms };

	while (listing.form->command != RDMA_NL_GET_OP(reply->query->header.nlmsg_type))
		listing.form++;
	listing.wanted = reply->is_dump ? -1 : vb_nldev_asked(reply, listing.form->number, -1);
	listing.by_port = vb_nldev_asked(reply, RDMA_NLDEV_ATTR_PORT_INDEX, 0) != 0;
	if (!reply->is_dump && listing.wanted < 0)
		return -EINVAL;
	list(&listing, reply);
	return listing.count || reply->is_dump ? listing.err : -ENOENT;
}

int vb_nldev_summarise(struct vb_nldev_reply *reply, unsigned device)
{
	struct nlmsghdr *message = vb_nldev_begin_device(reply, device);
	struct nlattr *table;

	if (!message)
		return -ENOMEM;
	table = vb_netlink_begin_nest(message, RDMA_NLDEV_ATTR_RES_SUMMARY);
	for (const struct resource_form *form = forms; form < forms + VB_RESOURCE_KINDS; form++) {
		struct resource_listing listing = { .device = device, .form = form, .wanted = -1 };
		struct nlattr *entry =
			vb_netlink_begin_nest(message, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY);

		list(&listing, reply);
		vb_netlink_put_string(message, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, form->name);
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, uint64_t,
			       listing.count);
		vb_netlink_end_nest(message, entry);
	}
	vb_netlink_end_nest(message, table);
	return 0;
}
