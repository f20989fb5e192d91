/*
 * The subsystem, its controllers and their queues, apart from any transport.
 *
 * Admin queues all run on one thread, which alone creates, changes and frees controllers. Other
 * threads attach I/O queues and log errors; the subsystem's lock covers those.
 */
#pragma once

#include "nvme/pool.h"
#include "nvme/target/disk.h"
#include "nvme/target/target.h"
#include "util/clock.h"
#include "util/list.h"

#include <pthread.h>

#define VB_NVME_VERSION 0x10400
#define VB_NVME_MAX_NAMESPACES 256
#define VB_NVME_MAX_IO_QUEUES 16
#define VB_NVME_MAX_DEPTH 256
#define VB_NVME_CAPSULE_DATA 4096
#define VB_NVME_MAX_EVENT_REQUESTS 4
#define VB_NVME_ERROR_LOG_ENTRIES 64
#define VB_NVME_KEEP_ALIVE_UNIT_MS 100

struct vb_nvme_request;

/* An address on which the subsystem listens. Each namespace is an ANA group, of the same number. */
struct vb_nvme_port {
	uint16_t id;
	struct vb_nvme_endpoint address;
	_Atomic uint8_t ana_states[VB_NVME_MAX_NAMESPACES]; /* enum nvme_ana_state, by disk */
	uint64_t ana_changes[VB_NVME_MAX_NAMESPACES];
};

/* What befalls an I/O command that is ready to run. Zeroes let it be. */
struct vb_nvme_verdict {
	bool hangs;
	vb_time delay;
	uint16_t status; /* it fails so, after the delay, and does nothing */
};

/* Injects faults. While it is armed, the thread of each I/O queue asks it about every command. */
struct vb_nvme_fault_hook {
	atomic_bool armed;
	struct vb_nvme_verdict (*judge)(void *context, const struct vb_nvme_request *request);
	void *context;
};

struct vb_nvme_subsystem {
	char nqn[NVME_NQN_LENGTH];
	char serial[21];
	struct vb_nvme_disk *disks; /* namespace N is disks[N - 1] */
	unsigned disk_count;
	char *const *allowed_hosts;
	unsigned allowed_host_count;
	uint8_t critical_warning; /* as last announced */
	struct vb_nvme_port ports[VB_NVME_MAX_PATHS];
	unsigned port_count;
	struct vb_nvme_fault_hook fault_hook;

	pthread_mutex_t lock;
	struct vb_list controllers;
	uint16_t last_controller_id;
	vb_time log_second;  /* in which errors were last logged */
	uint64_t log_errors; /* and how many came in it */
};

/* A pair of submission and completion queues. The transport fills in the first group. */
struct vb_nvme_sq {
	struct vb_nvme_subsystem *subsystem;
	uint16_t qid;
	uint16_t capacity; /* commands that the transport can hold at once */
	enum nvmf_rdma_prtype provider;
	struct vb_nvme_port *port;
	struct vb_nvme_endpoint local, peer;
	/* Asks for the connection to end, from any thread. vb_nvme_sq_detach follows later. */
	void (*close)(struct vb_nvme_sq *sq);
	/* Ends a request that was held, with or without a response. */
	void (*release)(struct vb_nvme_request *request, bool respond);
	_Atomic vb_time deadline; /* when the transport gives the host up */

	struct vb_nvme_controller *controller; /* NULL until Connect */
	uint16_t size, head;
	struct vb_nvme_tally tally;
	struct vb_nvme_disk *tallied; /* the disk that the tally is about, if any */
};

enum vb_nvme_event_kind {
	VB_NVME_EVENT_HEALTH = 1,
	VB_NVME_EVENT_NAMESPACES = 2,
	VB_NVME_EVENT_ANA = 4,
};

struct vb_nvme_controller {
	struct vb_nvme_subsystem *subsystem;
	struct vb_list link;
	uint16_t id;
	bool is_discovery;
	char host_nqn[NVME_NQN_LENGTH];
	uint8_t host_id[16];
	uint64_t instance; /* by which a Fence command names it */
	struct vb_nvme_port *port;
	struct vb_nvme_endpoint peer;
	const char *why_ended; /* for the log; NULL if the host just went */
	struct vb_nvme_stats stats;

	uint32_t cc, csts;
	atomic_bool ready;
	/* By identifier. I/O queues read the write cache's. */
	_Atomic uint32_t features[NVME_FEAT_FID_KATO + 1];
	uint32_t under_temperature;

	struct vb_nvme_request *event_requests[VB_NVME_MAX_EVENT_REQUESTS];
	unsigned event_request_count;
	unsigned events_pending, events_masked; /* sets of enum vb_nvme_event_kind */
	bool resized[VB_NVME_MAX_NAMESPACES];
	struct vb_nvme_request *fence; /* held until the controller that it names is gone */

	/* Under the subsystem's lock. */
	struct vb_nvme_sq *queues[VB_NVME_MAX_IO_QUEUES + 1];
	unsigned references;
	uint64_t error_count;
	struct nvme_error_log_page errors[VB_NVME_ERROR_LOG_ENTRIES];
};

/* Both return 0, or a negative errno after a message. */
int vb_nvme_subsystem_open(struct vb_nvme_subsystem *subsystem,
			   const struct vb_nvme_target_config *config);
int vb_nvme_subsystem_close(struct vb_nvme_subsystem *subsystem);

bool vb_nvme_subsystem_allows(const struct vb_nvme_subsystem *subsystem, const char *host_nqn);

/* Looks for disks that have changed size or lost writes, and tells the hosts. */
void vb_nvme_subsystem_watch(struct vb_nvme_subsystem *subsystem);

/* On the admin thread. Sets the state of one namespace, or with 0 of all, and tells the hosts. */
void vb_nvme_subsystem_set_ana(struct vb_nvme_subsystem *subsystem, struct vb_nvme_port *port,
			       uint32_t nsid, enum nvme_ana_state state);

/* Before any host comes: starts to keep what a power cut needs. Errors as above. */
int vb_nvme_subsystem_allow_power_cuts(struct vb_nvme_subsystem *subsystem);

/* While no command runs: takes back every write that was not flushed. Errors as above. */
int vb_nvme_subsystem_lose_power(struct vb_nvme_subsystem *subsystem);

/* NULL if there is no such namespace. */
static inline struct vb_nvme_disk *vb_nvme_subsystem_disk(const struct vb_nvme_subsystem *subsystem,
							  uint32_t nsid)
{
	return nsid - 1 < subsystem->disk_count ? &subsystem->disks[nsid - 1] : NULL;
}

/* These three need the subsystem's lock. Creation returns NULL without memory. */
struct vb_nvme_controller *vb_nvme_controller_create(struct vb_nvme_subsystem *subsystem);
struct vb_nvme_controller *vb_nvme_controller_find(struct vb_nvme_subsystem *subsystem,
						   uint16_t id);
void vb_nvme_sq_attach(struct vb_nvme_sq *sq, struct vb_nvme_controller *controller);

/* On the admin thread, once nothing runs on `sq`. An admin queue takes its I/O queues along. */
void vb_nvme_sq_detach(struct vb_nvme_sq *sq);

/* Publishes the queue's tally. Call it before each batch of responses. */
static inline void vb_nvme_sq_account(struct vb_nvme_sq *sq)
{
	if (sq->tally.touched)
		vb_nvme_tally_publish(&sq->tally, sq->tallied ? &sq->tallied->stats : NULL,
				      &sq->controller->stats);
}

/* Closes the I/O queues, and drops the commands that are held. */
void vb_nvme_controller_reset(struct vb_nvme_controller *controller);

/* Closes all its queues. The first reason that is given goes into the log. */
void vb_nvme_controller_end(struct vb_nvme_controller *controller, const char *why);

/* Restarts the keep-alive timer. */
void vb_nvme_controller_keep_alive(struct vb_nvme_controller *controller);

/* Answers Asynchronous Event Requests for as long as there are events. */
void vb_nvme_controller_announce(struct vb_nvme_controller *controller);
