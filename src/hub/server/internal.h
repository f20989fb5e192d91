/* What the hub's own parts share, and its services do not see. */
#pragma once

#include "hub/protocol/protocol.h"
#include "hub/protocol/rundir.h"
#include "hub/server/hub.h"

/* How long a hub outlives its last client, so that a script's next command finds it. */
#define VB_HUB_LINGER (250 * VB_MS)

/* A hub's hold on its name in the runtime directory. */
struct vb_hub_lock {
	int dir_fd, lock_fd, listen_fd;
	struct vb_hub_file lock;
};

/* A connection. It is on the hub's list of clients once its hello has been accepted. */
struct vb_client_conn {
	struct vb_client client;
	struct vb_watch watch;
	bool greeted;
	char program[VB_PROGRAM_BYTES];
	char explanation[VB_EXPLANATION_BYTES];
	char explained[VB_EXPLANATION_BYTES]; /* the one before, and when it went out */
	vb_time explained_at;
	int queue_mem_fd, doorbell_fd;
	struct vb_list published;
};

struct vb_hub_state {
	struct vb_hub hub;
	struct vb_hub_lock hub_lock;
	int host_fd;
	int spare_fd; /* given up to turn a client away when descriptors have run out */
	struct vb_watch listener, recall, signals, netlink;
	struct vb_timer idle;
	struct vb_list strangers; /* connections that have yet to say hello */
	bool on_demand, started, leaving;

	struct vb_client_conn *slots[VB_SLOTS];
	uint32_t last_slot, serial;
};

static inline struct vb_hub_state *vb_hub_state(struct vb_hub *hub)
{
	return vb_container_of(hub, struct vb_hub_state, hub);
}

static inline struct vb_client_conn *vb_client_conn_of(struct vb_client *client)
{
	return vb_container_of(client, struct vb_client_conn, client);
}

#define vb_for_each_service(service)                                                               \
	for (struct vb_hub_service *service = vb_hub_services(); service; service = service->next)

/* hub_lock.c. Wins the election and listens. -EEXIST, unreported, if another hub has won. */
int vb_hub_lock_take(struct vb_hub_lock *hub_lock, const struct vb_config *config);
void vb_hub_lock_release(struct vb_hub_lock *hub_lock);
/* See hub/protocol/recall.h. */
void vb_hub_lock_await_recall(struct vb_hub_state *state);
void vb_remove_tree(int dir_fd, const char *name);

/* services.c */
struct vb_hub_service *vb_hub_services(void);
bool vb_hub_is_busy(struct vb_hub_state *state);
void vb_hub_consider_leaving(struct vb_hub_state *state);

/* client_conn.c. A client takes `fd` whatever happens. */
void vb_client_conn_accept(struct vb_hub_state *state, int fd);
void vb_client_conn_close(struct vb_client_conn *conn);
void vb_client_conn_reject(int fd);

/* processes.c */
void vb_processes_forget(struct vb_hub_state *state, struct vb_client_conn *conn);
void vb_processes_count(struct vb_hub_state *state, const struct vb_hub_port *port,
			uint64_t totals[VB_COUNTER_COUNT]);

/* port.c */

/* Describes every port anew, and tells services and clients if one has changed. */
void vb_ports_refresh(struct vb_hub_state *state);
/* From now on does that whenever an interface changes. */
int vb_ports_follow(struct vb_hub_state *state);

/* devices.c */

/* Finds or makes a port for each of the client's devices. Explains a failure to it. */
int vb_devices_attach(struct vb_hub_state *state, struct vb_client *client);
/* Makes those of the hub's own options. */
int vb_devices_start(struct vb_hub_state *state);
/* Whether the hub has ports, and they are not exactly these devices. */
bool vb_devices_differ(struct vb_hub_state *state, const struct vb_config *config);
