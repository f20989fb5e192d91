/*
 * The seam between rdma_cm ids and the protocols that connect them.
 *
 * The service keeps what all protocols share: channels, events, addresses, ports, options and the
 * checks on an id's state. A backend makes and breaks connections. All runs in the hub's thread.
 */
#pragma once

#include "hub/protocol/cm.h"
#include "hub/server/hub.h"

struct vb_endpoint {
	struct vb_addr addr; /* 0.0.0.0 or :: for any */
	uint16_t port;
};

/* What a backend sees of an id. It may change only `backend_data`. */
struct vb_cma_id {
	struct vb_hub *hub;
	struct vb_client *client; /* has the program's options; use it with vb_hub_explain */
	struct vb_hub_port *port; /* of its device; the client's first until it has one */
	void *backend_data;

	uint16_t port_space; /* RDMA_PS_* */
	enum ibv_qp_type qp_type;
	struct vb_endpoint local, remote; /* as the program sees them */
	bool remote_is_local;		  /* the peer is an address of this host */
	uint32_t backlog;		  /* of a listener; never 0 */

	bool reuse_address;
	bool only_family; /* a wildcard address matches its own family only */
	uint8_t tos;
	bool has_tos;
	uint8_t ack_timeout;
	bool has_ack_timeout;
};

/* Errors are negative errnos, and reach the program. Only a valid `param` is passed. */
struct vb_cma_backend {
	enum vb_kind kinds[2]; /* the devices that it serves; name one twice if need be */

	/* Optional: reserves `id->local`. After -EADDRINUSE, another ephemeral port is tried. */
	int (*bind)(struct vb_cma_id *id);
	/* Optional. The id is bound. */
	int (*listen)(struct vb_cma_id *id);
	/* The id is bound and its route is resolved. */
	int (*connect)(struct vb_cma_id *id, const struct rdma_ucm_conn_param *param);
	/*
	 * For an id from vb_cma_spawn; or, with `param` NULL, for one that has had
	 * VB_CMA_CONNECT_RESPONSE. These three are called in any state after connect or spawn.
	 */
	int (*accept)(struct vb_cma_id *id, const struct rdma_ucm_conn_param *param);
	int (*reject)(struct vb_cma_id *id, const struct rdma_ucm_reject *reject);
	int (*disconnect)(struct vb_cma_id *id);
	/* Optional: rdma_notify. */
	int (*notify)(struct vb_cma_id *id, enum ibv_event_type event);
	/* Fills in attributes and mask for entering `attr->qp_state`. The rest is zeroed. */
	int (*qp_attr)(struct vb_cma_id *id, struct ib_uverbs_qp_attr *attr);
	/* The id is being destroyed, in any state, perhaps because its process has died. */
	void (*release)(struct vb_cma_id *id);

	struct vb_cma_backend *next;
};

void vb_cma_register(struct vb_cma_backend *backend);

/* Makes a static vb_cma_backend part of the hub. */
#define VB_CMA_BACKEND(backend)                                                                    \
	__attribute__((constructor)) static void register_##backend(void)                          \
	{                                                                                          \
		vb_cma_register(&(backend));                                                       \
	}

/*
 * Makes the id for a request that has come to `listener`; report VB_CMA_CONNECT_REQUEST on it
 * next. NULL if the backlog is full or memory is short.
 */
struct vb_cma_id *vb_cma_spawn(struct vb_cma_id *listener, const struct vb_endpoint *local,
			       const struct vb_endpoint *remote);

/* The port of the client's device that has this address and still works, or NULL. */
struct vb_hub_port *vb_cma_find_device(const struct vb_client *client, const struct vb_addr *addr);

/* Queues an event for the program. `param` may be NULL. It never calls the backend. */
void vb_cma_report(struct vb_cma_id *id, enum vb_cma_event_type type, int status,
		   const struct rdma_ucm_conn_param *param);

/*
 * Has the id's process call vb_process_take_over, and takes `fd`. From within `accept`, that
 * happens before rdma_accept returns; otherwise, as the program reads the id's next
 * VB_CMA_ESTABLISHED.
 */
void vb_cma_hand_over(struct vb_cma_id *id, const struct vb_handover *handover, int fd);
