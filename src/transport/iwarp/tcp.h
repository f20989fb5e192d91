/* Within the iWARP transport: one QP's socket. All under the device's lock. */
#pragma once

#include "capture/capture.h"
#include "hub/protocol/iwarp.h"
#include "transport/iwarp/proto/conn.h"
#include "transport/transport.h"

#define VB_IWARP_READ_BYTES (256 * 1024)

struct vb_iwarp_transport {
	struct vb_transport base;
	struct vb_list connections;
	struct vb_poller poller;
	struct vb_watch sockets; /* an epoll set of every connection's, watched only while asleep */
	bool asleep, watched, port_was_up;
	struct vb_iwarp_tcp *latest; /* the one that last had input */
	uint32_t streak;	     /* how many times running */
	vb_time swept_at;
	struct vb_fpdu_batch batch;
	alignas(VB_CACHE_LINE) uint8_t input[VB_IWARP_READ_BYTES];
};

/* A capture's view of a connection: what we send, then what we receive. */
struct vb_iwarp_capture {
	struct vb_capture *capture; /* NULL if there is none, or the peer is writing it */
	struct vb_tcp_segment next[2];
};

struct vb_iwarp_tcp {
	struct vb_iwarp conn;
	struct vb_iwarp_transport *transport;
	struct vb_list node;
	uint64_t serial;
	int fd;				  /* -1 once the hub has the socket back */
	uint16_t local_port, remote_port; /* the addresses are in the QP's path */
	uint32_t sent_since_look;	  /* at the segment size */
	bool started, wants_room;
	bool closing; /* only our Terminate is left to send */
	/* Nudges, retries a busy atomic, or bounds the wait to send a Terminate. */
	struct vb_timer timer;
	vb_time nudge_delay; /* 0 if no nudge is to come */
	struct vb_iwarp_capture recording;
};

/* On success it takes `fd`, and becomes the QP's `transport_data`. */
int vb_iwarp_tcp_open(struct vb_iwarp_transport *transport, struct vb_qp *qp,
		      const struct vb_iwarp_loan *loan, int fd);

/* Tells the hub that the QP is in RTS. */
int vb_iwarp_tcp_start(struct vb_iwarp_tcp *tcp);

/* The next four need the QP's lock too. */

/* One read, and whatever it calls for. Returns whether anything came. */
bool vb_iwarp_tcp_receive(struct vb_iwarp_tcp *tcp);
void vb_iwarp_tcp_transmit(struct vb_iwarp_tcp *tcp);

/* Closes the connection, after a Terminate if one is due. The QP goes to ERR. */
void vb_iwarp_tcp_end(struct vb_iwarp_tcp *tcp);
void vb_iwarp_tcp_free(struct vb_iwarp_tcp *tcp);

/* Tells the hub that we have no more use for a socket. */
void vb_iwarp_return_socket(struct vb_nic *nic, uint64_t serial);

/* Before the hub hears of the start, since that is what lets the initiator go on. */
void vb_iwarp_capture_open(struct vb_iwarp_tcp *tcp);
void vb_iwarp_capture_exchange(struct vb_iwarp_tcp *tcp, const struct vb_iwarp_exchange *exchange);
void vb_iwarp_capture_close(struct vb_iwarp_tcp *tcp);
