/* The hub's connection manager, as its clients call it. */
#pragma once

#include "hub/protocol/client.h"
#include "hub/protocol/handover.h"

#include <rdma/rdma_user_cm.h>

enum {
	/* Replies with the read end of a pipe, which holds a byte while an event waits. */
	VB_CM_OPEN = VB_SERVICE_CM,
	/* vb_ucma_request, vb_ucma_reply; a socket comes with a handover. */
	VB_CM_COMMAND,
	/* The uint64_t inode of a channel that the client has emptied: fill it again if need be. */
	VB_CM_RESIGNAL,
	/* The uint32_t first handle of interest; as many vb_cma_connection as fit. */
	VB_CM_LIST,
	/* A vb_cm_device_state. */
	VB_CM_DEVICE_STATE,
};

/* One of the caller's devices has failed in its process, or has been closed and may open again. */
struct vb_cm_device_state {
	uint8_t device;
	bool failed;
};

/* As enum rdma_cm_event_type, whose header clashes with the kernel's. */
enum vb_cma_event_type {
	VB_CMA_ADDR_RESOLVED,
	VB_CMA_ADDR_ERROR,
	VB_CMA_ROUTE_RESOLVED,
	VB_CMA_ROUTE_ERROR,
	VB_CMA_CONNECT_REQUEST,
	VB_CMA_CONNECT_RESPONSE,
	VB_CMA_CONNECT_ERROR,
	VB_CMA_UNREACHABLE,
	VB_CMA_REJECTED,
	VB_CMA_ESTABLISHED,
	VB_CMA_DISCONNECTED,
	VB_CMA_DEVICE_REMOVAL,
	VB_CMA_MULTICAST_JOIN,
	VB_CMA_MULTICAST_ERROR,
	VB_CMA_ADDR_CHANGE,
	VB_CMA_TIMEWAIT_EXIT,
};

/* A channel's mode, by which a process tells it from other pipes. */
#define VB_CHANNEL_MODE 07400

/* Newer than the oldest kernel headers that we build with. It is ABI. */
#define VB_UCMA_WRITE_CM_EVENT 24
struct vb_ucma_write_event {
	uint32_t id, reserved, event, status;
	uint64_t argument;
};

#define VB_UCMA_MAX_PATHS 6

/* A write to /dev/infiniband/rdma_cm. Channels are named by their inodes. */
struct vb_ucma_request {
	uint64_t channel;
	uint64_t old_channel; /* of an id that migrates */
	/* Who reads an event; or who destroys an id, and would rather not take one from a reader.
	 */
	int32_t thread;
	struct rdma_ucm_cmd_hdr header;
	union {
		struct rdma_ucm_create_id create_id;
		struct rdma_ucm_destroy_id destroy_id;
		struct rdma_ucm_bind_ip bind_ip;
		struct rdma_ucm_bind bind;
		struct rdma_ucm_resolve_ip resolve_ip;
		struct rdma_ucm_resolve_route resolve_route;
		struct rdma_ucm_query query;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_listen listen;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_reject reject;
		struct rdma_ucm_disconnect disconnect;
		struct rdma_ucm_init_qp_attr init_qp_attr;
		struct rdma_ucm_get_event get_event;
		struct rdma_ucm_set_option set_option;
		struct rdma_ucm_notify notify;
		struct rdma_ucm_join_ip_mcast join;
		struct rdma_ucm_migrate_id migrate_id;
		struct vb_ucma_write_event write_event;
	} args; /* zeroes after `header.in` bytes */
	union {
		uint8_t byte;
		int flag;
		struct ib_path_rec_data paths[VB_UCMA_MAX_PATHS];
	} option; /* what `set_option.optval` points to */
};

struct vb_ucma_reply {
	int status;	/* 0 or a negative errno; the rest counts either way */
	bool stale;	/* the channel, or `old_channel`, is readable with no event in it */
	int32_t reader; /* with -EAGAIN for a destruction: the thread that has events to read */
	struct vb_handover handover;
	uint32_t response_size;
	union {
		struct rdma_ucm_create_id_resp created;
		struct rdma_ucm_destroy_id_resp destroyed;
		struct rdma_ucm_migrate_resp migrated;
		struct rdma_ucm_query_route_resp route;
		struct rdma_ucm_event_resp event;
		struct ib_uverbs_qp_attr qp_attr;
	} response;
};

/* An rdma_cm id, for observers. */
struct vb_cma_connection {
	uint32_t handle;
	int32_t pid;
	char port_space[8]; /* "tcp", "udp", "ib" or "ipoib" */
	/* "idle", "bound", "listening", "resolved", "connecting", "established" or "closed" */
	char state[12];
	struct vb_addr local, remote; /* `remote` is all zeroes until it is known */
	uint16_t local_port, remote_port;
	uint32_t qpn, remote_qpn; /* 0 if not known */
};

/* Returns how many ids the link's device has, or a negative errno. The caller frees `*list`. */
int vb_hub_client_connections(struct vb_hub_client *client, struct vb_cma_connection **list);
