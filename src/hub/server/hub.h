/*
 * The hub, as its services see it. It has one thread, which holds the loop's lock whenever it
 * runs a service's code, and must never block.
 */
#pragma once

#include "fabric/filter.h"
#include "hub/protocol/client.h"
#include "util/loop.h"

#include <sys/types.h>

struct vb_hub {
	struct vb_loop loop;
	struct vb_config
		config; /* of the client that started it; `netdev` may be set by a later one */
	struct vb_host *host;
	struct vb_list clients;
	uint64_t counters[VB_COUNTER_COUNT]; /* the hub's own, and those of departed processes */
	struct vb_fault_filter filter;	     /* for the faults of the packets that the hub sends */
};

/* One link. */
struct vb_client {
	struct vb_list link;
	struct vb_hub *hub;
	pid_t pid;
	vb_process_id id;	 /* 0 unless it has joined */
	struct vb_config config; /* its own options */
	bool visitor; /* a command that came by vb_hub_client_visit, whose options mean nothing */
};

/* A call being served. The reply goes out when the handler returns. */
struct vb_serve {
	struct vb_client *client;
	uint32_t type;
	const void *request; /* aligned for any type */
	size_t request_size;
	int fds[VB_CALL_MAX_FDS]; /* closed afterwards: to keep one, replace it with -1 */
	size_t fd_count;

	void *reply; /* room for VB_CALL_MAX_BYTES */
	size_t reply_size;
	int reply_fds[VB_CALL_MAX_FDS]; /* the client gets copies */
	size_t reply_fd_count;
	bool close_reply_fds; /* once they have been sent */
};

/* Any function may be NULL. */
struct vb_hub_service {
	enum vb_service base;
	int (*start)(struct vb_hub *hub);
	/* Returns 0 or more, or a negative errno. */
	int (*serve)(struct vb_hub *hub, struct vb_serve *call);
	/* A new link, with its options known. An error refuses it: say why with vb_hub_explain. */
	int (*client_came)(struct vb_hub *hub, struct vb_client *client);
	void (*client_left)(struct vb_hub *hub, struct vb_client *client);
	void (*port_changed)(struct vb_hub *hub);
	/* True keeps a hub without clients alive a little longer, say to repeat a disconnect. */
	bool (*busy)(struct vb_hub *hub);
	void (*stop)(struct vb_hub *hub);
	struct vb_hub_service *next;
};

void vb_hub_register(struct vb_hub_service *service);

/* Makes a static vb_hub_service part of the hub. */
#define VB_HUB_SERVICE(service)                                                                    \
	__attribute__((constructor)) static void register_##service(void)                          \
	{                                                                                          \
		vb_hub_register(&(service));                                                       \
	}

/*
 * The hub has no terminal. This has the client print a line as the current call returns, with
 * the system's reason for `err` unless that is 0. Returns -err.
 */
int vb_hub_explain(struct vb_client *client, int err, const char *format, ...) VB_PRINTF(3, 4);

/* Rings the doorbell of one joined client, or of all if it is NULL. */
void vb_hub_ring(struct vb_hub *hub, struct vb_client *client);

/* Holds the port down whatever its interface does, or lets it follow the interface again. */
void vb_hub_hold_port_down(struct vb_hub *hub, bool down);

/*
 * Serves until a signal, or if `on_demand` until the last client has gone; then it reports to
 * the process that started it as control/spawn.c expects. Returns 0 or a negative errno.
 */
int vb_hub_run(const struct vb_config *config, bool on_demand);
