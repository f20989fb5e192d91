/* The connection manager's iWARP backend: TCP sockets, and the MPA exchange on them. */
#pragma once

#include "hub/protocol/iwarp.h"
#include "hub/server/cm/backend.h"

/* The private data with which a listener at its limit rejects a request. */
#define VB_IWARP_OUT_OF_FILES                                                                      \
	"the listener's hub has run out of descriptors; raise 'ulimit -n' there"

/* What an id's `backend_data` points to: the first member of a listener or of a session. */
enum vb_iwarp_role {
	VB_IWARP_LISTENER,
	VB_IWARP_INITIATOR,
	VB_IWARP_RESPONDER,
};

enum vb_session_state {
	VB_SESSION_AWAIT_TCP,
	VB_SESSION_AWAIT_REPLY,
	VB_SESSION_AWAIT_REQUEST,
	VB_SESSION_AWAIT_ACCEPT,
	VB_SESSION_AWAIT_START,
	VB_SESSION_LENT,
	VB_SESSION_AWAIT_FIN, /* we have sent ours */
	VB_SESSION_CLOSED,
};

struct vb_listener;

/* One TCP connection. It lives until both its socket and its id have gone. */
struct vb_session {
	enum vb_iwarp_role role;
	enum vb_session_state state;
	struct vb_hub *hub;
	struct vb_hub_port *port;     /* whose counters it adds to */
	struct vb_cma_id *id;	      /* NULL before a request has come, and after release */
	struct vb_listener *listener; /* while the request is awaited */
	struct vb_list link, pending;
	struct vb_watch watch;
	struct vb_timer timer;
	uint32_t qpn;
	uint8_t redials;
	struct vb_mpa_wish wish;
	struct vb_iwarp_loan loan;
	struct vb_iwarp_exchange exchange;
};

/* sockets.c */

/*
 * The address that stands for `addr`, one of this host's, on a real socket. Only with --netdev,
 * and only for the devices' own addresses, is that anything but loopback.
 */
struct vb_addr vb_iwarp_reach(const struct vb_cma_id *id, const struct vb_addr *addr);

/* Returns a bound, non-blocking TCP socket, or a negative errno. */
int vb_iwarp_socket(const struct vb_cma_id *id, const struct vb_addr *addr, uint16_t port);

/* Returns a socket whose connection is under way, or a negative errno. */
int vb_iwarp_dial(const struct vb_cma_id *id);

/* Makes a socket that is or will be connected to `peer` use the interface of the id's device. */
void vb_iwarp_pin(const struct vb_cma_id *id, int fd, const struct vb_addr *peer);

/* session.c */

/* Takes `fd`, for an id that connects or listens. NULL if memory is short. */
struct vb_session *vb_session_new(const struct vb_cma_id *id, enum vb_iwarp_role role, int fd);

/* Enters `state`, and calls `ready` on `events`. After `patience` the session is given up. */
void vb_session_await(struct vb_session *session, enum vb_session_state state,
		      void (*ready)(struct vb_watch *, uint32_t), uint32_t events,
		      vb_time patience);

/* Enters a state in which the socket is not watched. */
void vb_session_rest(struct vb_session *session, enum vb_session_state state);

/* Reads no further than the frame's end. Returns 0 once it is whole, -EAGAIN, or a failure. */
int vb_session_read(struct vb_session *session, struct vb_mpa_frame *frame);
int vb_session_write(struct vb_session *session, const void *bytes, size_t length);

/* Sends FIN and awaits the peer's. `drain` says that no process reads the socket any more. */
void vb_session_linger(struct vb_session *session, bool drain);

/* Closes the socket at once, and frees the session unless it has an id. */
void vb_session_close(struct vb_session *session);

/* Tells the program why its rdma_connect failed; `frame` is a reply, or NULL. */
void vb_session_report_failure(struct vb_session *session, int err,
			       const struct vb_mpa_frame *frame);

/* What a program is told of the peer's frame, whose private data must fit. */
struct rdma_ucm_conn_param vb_session_param(const struct vb_mpa_frame *frame);

/* Offers the socket to the id's process. */
int vb_session_lend(struct vb_session *session);

/* Notes what the program wants. */
void vb_session_set_wish(struct vb_session *session, const struct rdma_ucm_conn_param *param);

/* NULL if there is none. */
struct vb_session *vb_session_find(uint64_t serial);

/* Whether closing some socket now could lose bytes that a program has sent. */
bool vb_sessions_busy(void);
void vb_sessions_close(void);

/* initiator.c */
int vb_iwarp_connect(struct vb_cma_id *id, const struct rdma_ucm_conn_param *param);

/* responder.c */

/* Takes `fd`, a connection that has come to `listener`, and awaits its request. */
void vb_iwarp_greet(struct vb_listener *listener, int fd);
int vb_iwarp_accept(struct vb_session *session, const struct rdma_ucm_conn_param *param);
int vb_iwarp_reject(struct vb_session *session, const void *private_data, size_t length);

/* listener.c */

struct vb_listener_socket {
	struct vb_watch watch;
	struct vb_listener *listener;
	struct vb_addr addr;
};

/* A wildcard listener has a socket for each address, so that it covers the devices and no more. */
struct vb_listener {
	enum vb_iwarp_role role;
	struct vb_cma_id *id;
	struct vb_list link;
	struct vb_list pending; /* sessions whose request has not come, oldest first */
	uint32_t pending_count;
	struct vb_timer resume;
	uint32_t socket_count;
	struct vb_listener_socket sockets[VB_MAX_DEVICES * VB_GIDS + 2];
};

int vb_iwarp_listen(struct vb_cma_id *id);
void vb_listener_free(struct vb_listener *listener);
void vb_listeners_follow_port(struct vb_hub *hub);
