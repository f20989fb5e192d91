/* Messages between a link and its hub, on a SOCK_SEQPACKET socket: one reply to each request. */
#pragma once

#include "hub/protocol/client.h"

#include <sys/uio.h>

/* Raise it with any change to a call of any service, or to what processes share in memory. */
#define VB_PROTOCOL_VERSION 4

#define VB_EXPLANATION_BYTES 504

/*
 * Starts every message. It never changes, nor does the version's place in the hello, so that any
 * hub can tell any client why they do not match.
 */
struct vb_header {
	uint32_t type;
	int32_t result;				/* of a reply */
	char explanation[VB_EXPLANATION_BYTES]; /* of a reply: a line to print, or empty */
};

enum vb_host_call {
	VB_HOST_HELLO = VB_SERVICE_HOST, /* vb_hello; returns the descriptor of vb_host */
	VB_HOST_JOIN,			 /* queue memory and doorbell; returns a vb_process_id */
	VB_HOST_FIND_PEER,		 /* a slot; returns an id, queue memory and doorbell */
	VB_HOST_PUBLISH,		 /* vb_name_request, and the descriptor */
	VB_HOST_WITHDRAW,		 /* vb_name_request */
	VB_HOST_FETCH,			 /* vb_name_request; returns the descriptor */
	VB_HOST_ATTACH,			 /* vb_group_request */
	VB_HOST_DETACH,			 /* vb_group_request */
	VB_HOST_COUNTERS,		 /* returns VB_COUNTER_COUNT totals */
	VB_HOST_PROCESSES,		 /* returns a vb_process_info for each, the hub first */
	VB_HOST_PORT,			 /* returns the index of the link's port */
	VB_HOST_SELECT, /* a visitor's uint32_t index of a port, for its later calls */
};

struct vb_hello {
	uint32_t version;
	uint32_t layout; /* VB_LAYOUT */
	bool visitor;	 /* it came by vb_hub_client_visit */
	char program[VB_PROGRAM_BYTES];
	struct vb_config config;
};

/* Catches most differences between two builds that claim the same version. */
#define VB_LAYOUT                                                                                  \
	((uint32_t)(sizeof(struct vb_host) + 31 * sizeof(struct vb_queue_mem) +                    \
		    961 * sizeof(struct vb_qp_shared) + VB_COUNTER_COUNT))

struct vb_name_request {
	uint64_t name;
	uint64_t owner;
};

struct vb_group_request {
	struct vb_addr group;
	uint32_t qpn;
};

struct vb_message {
	struct vb_header header;
	void *body;
	size_t size; /* for receiving: the room, then what came */
	int fds[VB_CALL_MAX_FDS];
	size_t fd_count;
};

/* Never blocks. Returns 0 or a negative errno. */
int vb_message_send(int socket_fd, struct vb_message *message);

/*
 * Never blocks. Returns 0, -EAGAIN, or -EIO at the end of the stream. After -EMSGSIZE (the body
 * did not fit) and -EMFILE (the descriptors did not) the header is good and nothing is held;
 * after the latter the body is there too.
 */
int vb_message_receive(int socket_fd, struct vb_message *message);

/* Skips negative entries. */
void vb_close_all(const int *fds, size_t count);

/* The pid at the other end, which is 0 if it is not visible here. -EACCES for another user. */
int vb_socket_peer(int socket_fd);

#define VB_HUB_PATIENCE (10 * VB_SECOND)

/* Waits for something to read from a hub. False after VB_HUB_PATIENCE. */
bool vb_await_input(int fd);
