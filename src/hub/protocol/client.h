/*
 * A process's link to its hub.
 *
 * The hub speaks only when asked; to get attention it changes shared memory and rings the
 * client's doorbell. Calls are thread-safe, bounded in time, not cancellation points, and return
 * a negative errno on failure: -EIO once the hub has gone.
 */
#pragma once

#include "hub/protocol/config.h"
#include "hub/protocol/host.h"
#include "hub/protocol/observer.h"

/* Each service of the hub numbers its calls from its own base, in a header of its own. */
enum vb_service {
	VB_SERVICE_HOST = 0x000,
	VB_SERVICE_CM = 0x100,
	VB_SERVICE_ROCE = 0x200,
	VB_SERVICE_FAULTS = 0x300,
	VB_SERVICE_IWARP = 0x400,
	VB_SERVICE_XRC = 0x500,
	VB_SERVICE_SYSFS = 0x600,
	VB_SERVICE_NLDEV = 0xa00,
};

#define VB_CALL_MAX_BYTES 65536
#define VB_CALL_MAX_FDS 4

struct vb_call {
	uint32_t type;
	const void *request;
	size_t request_size;
	const int *fds; /* the hub gets copies */
	size_t fd_count;

	void *reply;
	size_t reply_size;		/* the room; then what came */
	int reply_fds[VB_CALL_MAX_FDS]; /* close-on-exec, and the caller's */
	size_t reply_fd_count;
};

struct vb_hub_client;

/* Connects, starting a hub if there is none. Reports its failures. A process may have several. */
int vb_hub_client_open(struct vb_hub_client **client, const struct vb_config *config);

/*
 * For commands that inspect or steer a running device. It starts no hub (-ESRCH, unreported, if
 * there is none), and of `config` only the directory, kind and address count.
 */
int vb_hub_client_visit(struct vb_hub_client **client, const struct vb_config *config);

/*
 * Visits each device of each running hub of `dir` and this network namespace or cluster, in order.
 * Returns how many there were, or the first negative errno from `visit`.
 */
int vb_hub_client_visit_all(const char *dir,
			    int (*visit)(struct vb_hub_client *, const struct vb_config *, void *),
			    void *argument);

/* Takes no lock and says nothing to the hub, so a forked child calls it to drop the link. */
void vb_hub_client_close(struct vb_hub_client *client);

/* Whether the program has closed the link's descriptor, whose number may now be another file's. */
bool vb_hub_client_is_lost(const struct vb_hub_client *client);

#define VB_LINK_LOST                                                                               \
	"this program has closed the descriptors of its open RDMA device; let it close them "      \
	"before it opens the device"

/* Returns what the hub's handler returned: 0 or more, or a negative errno. */
int vb_hub_client_call(struct vb_hub_client *client, struct vb_call *call);

/* Mapped until the link is closed. */
struct vb_host *vb_hub_client_host(const struct vb_hub_client *client);

/* The hub's runtime directory, which after a change of user is not the one that was asked for. */
const char *vb_hub_client_dir(const struct vb_hub_client *client);

/* Only for watching: EPOLLRDHUP means that the hub has died. */
int vb_hub_client_fd(const struct vb_hub_client *client);

/*
 * Takes a slot, which is ours until the link closes. The hub keeps the queue memory, and the
 * doorbell (an eventfd), for peers and observers. The queue memory is still all zeroes at this
 * point.
 */
int vb_hub_client_join(struct vb_hub_client *client, int queue_mem_fd, int doorbell_fd,
		       vb_process_id *id);

/* Passes a descriptor to the run's summary, if it has one. The queue memory comes first. */
void vb_hub_client_show(struct vb_hub_client *client, enum vb_observer_message type, int fd);

struct vb_peer_info {
	vb_process_id id;
	int queue_mem_fd, doorbell_fd; /* the caller's to close */
};

/* -ESRCH if the slot is empty. */
int vb_hub_client_find_peer(struct vb_hub_client *client, uint32_t slot, struct vb_peer_info *peer);

/* Descriptors that peers may ask for, under a name of the owner's choosing. -ENOENT if absent. */
int vb_hub_client_publish(struct vb_hub_client *client, uint64_t name, int fd);
int vb_hub_client_withdraw(struct vb_hub_client *client, uint64_t name);
/* Returns a descriptor that the caller owns. */
int vb_hub_client_fetch(struct vb_hub_client *client, vb_process_id owner, uint64_t name);

/* Edits vb_host.attachments. Attaching twice counts once; -ENOMEM if full, -EINVAL if absent. */
int vb_hub_client_attach(struct vb_hub_client *client, uint32_t qpn, const struct vb_addr *group);
int vb_hub_client_detach(struct vb_hub_client *client, uint32_t qpn, const struct vb_addr *group);

/* The port of the device that the link stands for. All zeroes after a failure. */
int vb_hub_client_port(struct vb_hub_client *client, struct vb_port *port);

/* That device's counters: the hub's own and those of every process, living or gone. */
int vb_hub_client_counters(struct vb_hub_client *client, uint64_t totals[VB_COUNTER_COUNT]);

#define VB_PROGRAM_BYTES 32

struct vb_process_info {
	vb_process_id id; /* 0 for the hub */
	int32_t pid;	  /* in the hub's PID namespace; 0 if it is not visible there */
	char program[VB_PROGRAM_BYTES];
};

/* The hub, and then each process that has the device open. Returns how many. */
int vb_hub_client_processes(struct vb_hub_client *client,
			    struct vb_process_info processes[VB_SLOTS]);
