/*
 * The hub, as its services see it. It has one thread, which holds the loop's lock whenever it
 * runs a service's code, and must never block.
 */
#pragma once

#include "fabric/filter.h"
#include "hub/protocol/client.h"
#include "util/loop.h"

#include <sys/types.h>

/* A device. The first client to name it brings it into being, and it stays while the hub does. */
struct vb_hub_port {
	struct vb_port *shared;		/* the hub alone writes it, so it reads it without a copy */
	struct vb_device_config config; /* that client's; a later one may add a `netdev` */
	char name[VB_DEVICE_NAME_BYTES];
	uint8_t named_among; /* how many devices the program had that gave the name */
	uint64_t counters[VB_COUNTER_COUNT]; /* the hub's own, and those of departed processes */
	bool held_down;
};

struct vb_hub {
	struct vb_loop loop;
	struct vb_config config; /* what counts is its directory, kind and vb_config_host */
	struct vb_hub_port ports[VB_MAX_PORTS]; /* as many as `host->port_count` */
	struct vb_host *host;
	struct vb_list clients;
	struct vb_fault_filter filter; /* for the faults of the packets that the hub sends */
};

/* One link. */
struct vb_client {
	struct vb_list link;
	struct vb_hub *hub;
	pid_t pid;
	vb_process_id id;	 /* 0 unless it has joined */
	struct vb_config config; /* its own options */
	bool visitor; /* a command that came by vb_hub_client_visit, whose options mean nothing */
	struct vb_hub_port *ports[VB_MAX_DEVICES]; /* for each of `config.devices` */
	struct vb_hub_port *port;		   /* the one that the link stands for */
	uint32_t failed_ports; /* those whose device has failed in its process */
};

#define vb_for_each_port(port, hub)                                                                \
	for (struct vb_hub_port *port = (hub)->ports;                                              \
	     port < (hub)->ports + vb_load(&(hub)->host->port_count); port++)

static inline uint32_t vb_port_bit(const struct vb_hub_port *port)
{
	return UINT32_C(1) << port->shared->index;
}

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
	/* Any of them, or their number. */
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

#define VB_HUB_OUT_OF_FILES                                                                        \
	"the hub has run out of descriptors; raise the hard limit of 'ulimit -n'"

/* Explains a status that tells of one of the hub's limits, unless something has been explained. */
void vb_hub_explain_status(struct vb_client *client, int status);

/*
 * Whether a new descriptor may stay open for long. The last few are for moments, so that a hub at
 * its limit can still look things up, and tell a peer why it is turned away.
 */
bool vb_hub_may_keep(int fd);

/* Rings the doorbell of one joined client, or of all if it is NULL. */
void vb_hub_ring(struct vb_hub *hub, struct vb_client *client);

/* The port that has this address, or NULL. */
struct vb_hub_port *vb_hub_find_port(struct vb_hub *hub, const struct vb_addr *addr);

/* Whether it is one of the client's devices. */
bool vb_client_has_port(const struct vb_client *client, const struct vb_hub_port *port);

/* Holds a port down whatever its interface does, or lets it follow the interface again. */
void vb_hub_hold_port_down(struct vb_hub *hub, struct vb_hub_port *port, bool down);

/*
 * Serves until a signal, or if `on_demand` until the last client has gone; then it reports to
 * the process that started it as hub/protocol/spawn.c expects. Returns 0 or a negative errno.
 */
int vb_hub_run(const struct vb_config *config, bool on_demand);
