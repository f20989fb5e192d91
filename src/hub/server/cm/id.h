/* Within the service: channels, ids and what is done to them. Errors are negative errnos. */
#pragma once

#include "hub/protocol/cm.h"
#include "hub/server/cm/backend.h"

#define VB_UDP_QKEY 0x01234567
#define VB_MAX_BACKLOG 1024

/* An open /dev/infiniband/rdma_cm. */
struct vb_channel {
	struct vb_list link;
	struct vb_client *client;
	uint64_t inode;
	struct vb_watch pipe; /* the write end */
	struct vb_list ids, events;
	int32_t reader; /* the thread that last took an event */
};

enum vb_id_state {
	VB_ID_IDLE,
	VB_ID_BOUND,
	VB_ID_LISTENING,
	VB_ID_ADDR_RESOLVED,
	VB_ID_ROUTE_RESOLVED,
	VB_ID_CONNECTING, /* from here on, its backend has the say */
	VB_ID_ESTABLISHED,
	VB_ID_CLOSED,
};

/* What a path record says. */
struct vb_route {
	struct vb_addr sgid, dgid;
	uint32_t flow_label;
	uint16_t pkey;
	enum ibv_mtu mtu;
	uint8_t traffic_class, hop_limit, sl;
	uint8_t ack_timeout; /* twice the packet lifetime */
};

struct vb_id {
	struct vb_cma_id cma;
	enum vb_id_state state;
	uint32_t handle;
	uint64_t uid; /* the program's name for it; a request has none until it is accepted */
	bool nameless;
	struct vb_channel *channel;
	struct vb_list in_channel, in_port, groups;

	bool removed; /* its device has gone, and all that is left is to destroy it */
	bool has_device, only_family_set, has_path;
	struct vb_route route;
	uint32_t qpn, remote_qpn;

	struct vb_id *listener;	  /* until the program has read of this request */
	uint32_t unread_requests; /* of a listener */
	uint32_t events_queued, events_reported;

	struct vb_handover handover;
	int handover_fd; /* or -1 */
};

/* An id's membership of a multicast group. */
struct vb_mcast_group {
	struct vb_list link;
	uint32_t handle, events_reported;
};

struct vb_cma_event {
	struct vb_list link;
	struct vb_id *id;	      /* that it counts against: for a request, the listener */
	struct vb_id *request;	      /* the id that it brings, if any */
	struct vb_mcast_group *group; /* if it is about one */
	char *cause;		      /* to tell the user as the program reads it; may be NULL */
	struct rdma_ucm_event_resp body;
};

static inline struct vb_id *vb_id_of(struct vb_cma_id *cma)
{
	return vb_container_of(cma, struct vb_id, cma);
}

/* The hub alone writes it, so it needs no copy. */
static inline const struct vb_port *vb_id_port(const struct vb_id *id)
{
	return id->cma.port->shared;
}

static inline enum vb_kind vb_id_kind(const struct vb_id *id)
{
	return id->cma.hub->config.kind;
}

/* channel.c */

/* Returns the read end of its pipe. */
int vb_channel_open(struct vb_client *client);
struct vb_channel *vb_channel_find(uint64_t inode);
/* Of one client, or of all if it is NULL. */
void vb_channel_close_all(const struct vb_client *client);

/* event.c */

/* The program has closed it, though the loop may not have said so yet. */
bool vb_channel_is_abandoned(const struct vb_channel *channel);
/* Makes the pipe readable if an event waits. Returns true if it is readable though none does. */
bool vb_channel_signal(struct vb_channel *channel);

/* Queues an event for the caller to complete. NULL if the id has no name yet or memory is short. */
struct vb_cma_event *vb_event_queue(struct vb_id *id, int type, int status);
void vb_event_explain(struct vb_cma_event *event, const char *format, ...) VB_PRINTF(2, 3);
/* Gives the oldest event to the program, and returns the id that it is about. NULL if none. */
struct vb_id *vb_event_take(struct vb_channel *channel, struct rdma_ucm_event_resp *body);
/*
 * Drops an id's unread events about `group`. If that is NULL it drops all, and moves the ids that
 * they would have brought from the channel to `requests`, for the caller to destroy.
 */
void vb_event_discard(struct vb_id *id, const struct vb_mcast_group *group,
		      struct vb_list *requests);
void vb_id_migrate(struct vb_id *id, struct vb_channel *channel);

/* backend.c */

/* NULL if this build has none for the device. */
const struct vb_cma_backend *vb_cma_backend_of(const struct vb_hub *hub);

/* id.c */

struct vb_id *vb_id_create(struct vb_channel *channel, uint16_t port_space, enum ibv_qp_type type);
void vb_id_destroy(struct vb_id *id);
struct vb_id *vb_id_find(uint32_t handle);
/* Reports VB_CMA_DEVICE_REMOVAL on a port's ids: of one client, or of all if it is NULL. */
void vb_ids_lose_device(const struct vb_hub_port *port, const struct vb_client *client);
/* Returns how many of a port's ids, from handle `first` on, it has described. */
size_t vb_id_list(const struct vb_hub_port *port, uint32_t first, struct vb_cma_connection *list,
		  size_t room);
void vb_ids_visit(const struct vb_hub_port *port, void (*visit)(const struct vb_id *, void *),
		  void *argument);
void vb_id_free_table(void);

/* ports.c */

void vb_ports_init(void);
/* Gives an idle id this address, and this port or any if it is 0. */
int vb_id_bind(struct vb_id *id, const struct vb_endpoint *local);
int vb_id_listen(struct vb_id *id, uint32_t backlog);
struct vb_id *vb_find_listener(uint16_t port_space, const struct vb_endpoint *local);

/* route.c */

/* Whether a device of the client's has neither failed in its process nor lost its interface. */
bool vb_device_works(const struct vb_client *client, const struct vb_hub_port *port);
/* Whether `addr` is this host's rather than another's. */
bool vb_is_own_address(const struct vb_client *client, const struct vb_addr *addr);
/* Completes the GIDs, and all that a path has by default, for an id whose addresses are known. */
void vb_id_set_route(struct vb_id *id);
/* What is in force: --ack-timeout, or else the id's option, or else its route's. */
uint8_t vb_id_ack_timeout(const struct vb_id *id);
/* The LID at the route's other end. */
uint16_t vb_id_dlid(const struct vb_id *id);
/* From a path record of the program's, or from what the device knows if that is NULL. */
int vb_id_resolve_route(struct vb_id *id, const struct ib_path_rec_data *record);
void vb_id_query_route(const struct vb_id *id, struct rdma_ucm_query_route_resp *response);
void vb_route_to_ah(const struct vb_id *id, const struct vb_route *route,
		    struct ib_uverbs_ah_attr *ah);
/* -1 if the port is not in that partition. */
int vb_pkey_index(const struct vb_port *port, uint16_t pkey);

/* resolve.c */

/* `source` may be NULL. */
int vb_id_resolve_addr(struct vb_id *id, const struct vb_endpoint *source,
		       const struct vb_endpoint *dest);

/* multicast.c */

/* Returns the membership's handle. */
int vb_id_join(struct vb_id *id, const struct vb_addr *addr, uint64_t uid);
/* Returns how many events about it the program has read. */
int vb_channel_leave(struct vb_channel *channel, uint32_t handle);

/* commands.c */

/* Returns a socket to hand over, which the caller owns, or -1. */
int vb_ucma_serve(struct vb_client *client, const struct vb_ucma_request *request,
		  struct vb_ucma_reply *reply);
