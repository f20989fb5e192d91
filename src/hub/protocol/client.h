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

/* Each service of the hub numbers its calls from its own base, in a header of its own. */
enum vb_service {
	VB_SERVICE_HOST = 0x000,
	VB_SERVICE_CM = 0x100,
	VB_SERVICE_WIRE = 0x200,
	VB_SERVICE_FAULTS = 0x300,
	VB_SERVICE_IWARP = 0x400,
	VB_SERVICE_XRC = 0x500,
	VB_SERVICE_SYSFS = 0x600,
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

struct vb_link;

/* Connects, starting a hub if there is none. Reports its failures. A process may have several. */
int vb_link_open(struct vb_link **link, const struct vb_config *config);

/*
 * For commands that inspect or steer a running device. It starts no hub (-ESRCH, unreported, if
 * there is none), and of `config` only the directory, kind and address count.
 */
int vb_link_visit(struct vb_link **link, const struct vb_config *config);

/*
 * Visits each running hub of `dir` and this network namespace, in the order of their names.
 * Returns how many there were, or the first negative errno from `visit`.
 */
int vb_link_visit_all(const char *dir,
		      int (*visit)(struct vb_link *, const struct vb_config *, void *),
		      void *argument);

/* Takes no lock and says nothing to the hub, so a forked child calls it to drop the link. */
void vb_link_close(struct vb_link *link);

/* Returns what the hub's handler returned: 0 or more, or a negative errno. */
int vb_link_call(struct vb_link *link, struct vb_call *call);

/* Mapped until the link is closed. */
struct vb_host *vb_link_host(const struct vb_link *link);

/* Only for watching: EPOLLRDHUP means that the hub has died. */
int vb_link_fd(const struct vb_link *link);

/*
 * Takes a slot, which is ours until the link closes. The hub keeps the segment, and the doorbell
 * (an eventfd), for peers and observers. The segment is still all zeroes at this point.
 */
int vb_link_join(struct vb_link *link, int segment_fd, int doorbell_fd, vb_process_id *id);

struct vb_peer_info {
	vb_process_id id;
	int segment_fd, doorbell_fd; /* the caller's to close */
};

/* -ESRCH if the slot is empty. */
int vb_link_find_peer(struct vb_link *link, uint32_t slot, struct vb_peer_info *peer);

/* Descriptors that peers may ask for, under a name of the owner's choosing. -ENOENT if absent. */
int vb_link_publish(struct vb_link *link, uint64_t name, int fd);
int vb_link_withdraw(struct vb_link *link, uint64_t name);
/* Returns a descriptor that the caller owns. */
int vb_link_fetch(struct vb_link *link, vb_process_id owner, uint64_t name);

/* Edits vb_host.attachments. Attaching twice counts once; -ENOMEM if full, -EINVAL if absent. */
int vb_link_attach(struct vb_link *link, uint32_t qpn, const struct vb_addr *group);
int vb_link_detach(struct vb_link *link, uint32_t qpn, const struct vb_addr *group);

/* The device's counters: the hub's own and those of every process, living or gone. */
int vb_link_counters(struct vb_link *link, uint64_t totals[VB_COUNTER_COUNT]);

#define VB_PROGRAM_BYTES 32

struct vb_process_info {
	vb_process_id id; /* 0 for the hub */
	int32_t pid;	  /* in the hub's PID namespace; 0 if it is not visible there */
	char program[VB_PROGRAM_BYTES];
};

/* The hub, and then each process that has joined. Returns how many. */
int vb_link_processes(struct vb_link *link, struct vb_process_info processes[VB_SLOTS]);
