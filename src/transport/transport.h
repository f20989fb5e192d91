/*
 * The table that every transport fills in. A device opens a transport when a QP first needs it,
 * and knows it by nothing else. Functions run under the device's lock, unless noted.
 */
#pragma once

#include "hub/protocol/handover.h"
#include "transport/nic.h"

/* A transport's own state begins with this. */
struct vb_transport {
	const struct vb_transport_ops *ops;
	struct vb_nic *nic;
};

/* One started UD request, on its way to one receiver or group. */
struct vb_datagram {
	struct vb_qp *qp;
	const struct vb_wqe *wqe;
	const struct vb_spans *data;
	struct vb_peer_route
		*route; /* the QP's, for a transport that reaches into other processes */
	uint32_t dest_qpn;
	bool locked;		   /* the device's lock is held besides the QP's */
	enum ibv_wc_status status; /* a transport changes it to fail the request */
};

enum vb_datagram_result {
	VB_DATAGRAM_SENT,	/* or dropped, as a datagram may be */
	VB_DATAGRAM_NEEDS_LOCK, /* call again under the device's lock */
	VB_DATAGRAM_LATER,	/* the receiver is busy, or this host's link */
};

struct vb_transport_ops {
	/* Reports its failures. The caller fills in the vb_transport. */
	int (*open)(struct vb_nic *nic, struct vb_transport **transport);
	/* If `nic->inherited`, it only closes descriptors, and no lock is held. */
	void (*close)(struct vb_transport *transport);
	/* The transport has opened, or the doorbell has rung. `nic->port` is current. */
	void (*process_events)(struct vb_transport *transport, bool peers_exited);
	/* Gives a connected QP, which is entering RTR, its vb_qp_ops. Reports why it cannot. */
	int (*connect)(struct vb_transport *transport, struct vb_qp *qp);

	/* The rest are optional. */

	/* Sends what is being held back: after a run of datagrams, and when the process exits. */
	void (*flush)(struct vb_transport *transport);
	/* Takes a QP to RTS on a socket that the hub has connected. Owns `fd` whatever happens. */
	int (*take_over)(struct vb_transport *transport, struct vb_qp *qp,
			 const struct vb_handover *handover, int fd);

	/* Under the QP's lock, and the device's if `datagram->locked`. */
	enum vb_datagram_result (*send_datagram)(struct vb_transport *transport,
						 struct vb_datagram *datagram);
	/* Starts receiving datagrams. */
	int (*listen)(struct vb_transport *transport);
	/* A UD QP has been attached to a multicast group, or detached. */
	int (*join)(struct vb_transport *transport, struct vb_qp *qp, const struct vb_addr *group);
	void (*leave)(struct vb_transport *transport, struct vb_qp *qp,
		      const struct vb_addr *group);
};

extern const struct vb_transport_ops vb_shm_ops, vb_roce_ops, vb_iwarp_ops;
