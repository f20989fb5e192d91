/* What the hub's own parts share, and its services do not see. */
#pragma once

#include "hub/protocol/protocol.h"
#include "hub/protocol/rundir.h"
#include "hub/server/hub.h"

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
	int queue_mem_fd, doorbell_fd;
	struct vb_list published;
};

struct vb_hub_state {
	struct vb_hub hub;
	struct vb_hub_service *services;
	struct vb_hub_lock hub_lock;
	int host_fd;
	int spare_fd; /* given up to turn a client away when descriptors have run out */
	struct vb_watch listener, signals, netlink;
	struct vb_timer idle;
	struct vb_list strangers; /* connections that have yet to say hello */
	bool on_demand, started, leaving;

	struct vb_client_conn *slots[VB_SLOTS];
	uint32_t last_slot, serial;

	bool held_down;
};

static inline struct vb_hub_state *vb_hub_state(struct vb_hub *hub)
{
	return vb_container_of(hub, struct vb_hub_state, hub);
}

static inline struct vb_client_conn *vb_client_conn_of(struct vb_client *client)
{
	return vb_container_of(client, struct vb_client_conn, client);
}

#define vb_for_each_service(service, state)                                                        \
	for (struct vb_hub_service *service = (state)->services; service; service = service->next)

/* hub lock.c. Wins the election and listens. -EEXIST, unreported, if another hub has won. */
int vb_hub_lock_take(struct vb_hub_lock *hub_lock, const struct vb_config *config);
void vb_hub_lock_release(struct vb_hub_lock *hub_lock);
void vb_remove_tree(int dir_fd, const char *name);

/* hub.c */
bool vb_hub_is_busy(struct vb_hub_state *state);
void vb_hub_consider_leaving(struct vb_hub_state *state);

/* client_conn.c. A client takes `fd` whatever happens. */
void vb_client_conn_accept(struct vb_hub_state *state, int fd);
void vb_client_conn_close(struct vb_client_conn *conn);
void vb_client_conn_reject(int fd);

/* processes.c */
void vb_processes_forget(struct vb_hub_state *state, struct vb_client_conn *conn);
void vb_processes_count(struct vb_hub_state *state, uint64_t totals[VB_COUNTER_COUNT]);

/* port.c. Publishes the port, and follows `config.netdev` if there is one. */
int vb_port_follow(struct vb_hub_state *state);
