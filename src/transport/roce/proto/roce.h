/*
 * The RoCEv2 transport of one vb_hca. Packets and the time go in; packets and deadlines come out.
 *
 * Everything here, the timers included, runs under the device's lock. When core/ calls the engine
 * (a request is posted, a QP changes), the time comes from the `now` of the hca's `mem_ref`.
 */
#pragma once

#include "core/sq.h"
#include "transport/roce/proto/reorder.h"
#include "util/timer.h"

struct vb_roce;

struct vb_roce_io_ops {
	/* Takes a packet. It must not call the engine, since a QP may be locked. */
	void (*send)(struct vb_roce *roce, const struct vb_tx_packet *tx);
	/*
	 * Optional. Takes `count` packets like `tx`, which has only a BTH, without AckReq. Their
	 * PSNs rise, and their payloads follow its one span. If it returns false, `send` gets each.
	 */
	bool (*send_run)(struct vb_roce *roce, const struct vb_tx_packet *tx, uint32_t count);
	/* Optional. A run of packets is over, so send any that were kept for a batch. */
	void (*flush)(struct vb_roce *roce);
	/* Optional, in place of `flush` after reliable requests were posted: more may follow. */
	void (*posted)(struct vb_roce *roce, vb_time now);
	/* Optional. How many bytes this host's link will take of a flow now; 0 to ask again soon.
	 */
	uint32_t (*link_room)(struct vb_roce *roce, const struct vb_flow *flow, vb_time now);
};

#define VB_ROCE_PEER_BUCKETS 64

struct vb_roce {
	/* Set by the owner before vb_roce_init. */
	struct vb_hca *hca;
	struct vb_timers *timers;
	const struct vb_roce_io_ops *ops;
	bool strict; /* recover by NAKs and the ack timeout alone, and go back N */
	/* How many bytes can wait to be received here. 0 means 1 MiB. */
	uint32_t capacity;

	uint16_t port_salt;
	struct vb_roce_peer *peers[VB_ROCE_PEER_BUCKETS];
	struct vb_list ready_peers; /* whose windows may have room for a QP that waits */
	struct vb_list answering;   /* connections that owe responses or an ACK */
	struct vb_list holding;	    /* connections whose ACK waits for a reply to travel with */
	struct vb_timer resume, release;
	struct vb_reorder_pool early;
};

/* Draws on the hca's generator, so one seed gives the same packets. */
void vb_roce_init(struct vb_roce *roce);

/* After the last of its QPs has been reset or destroyed. */
void vb_roce_fini(struct vb_roce *roce);

/* For vb_hca_ops.connect: gives a connected QP this transport. Returns 0 or -ENOMEM. */
int vb_roce_connect(struct vb_roce *roce, struct vb_qp *qp);

/* Takes in a packet, whatever it holds. Call vb_roce_run after the last of a batch. */
void vb_roce_receive(struct vb_roce *roce, const struct vb_packet *packet, vb_time now);

/* The same for a packet to a multicast group, in which these QPs are. */
void vb_roce_receive_multicast(struct vb_roce *roce, const struct vb_packet *packet,
			       const uint32_t *qpns, size_t count);

/* Sends what the packets received so far call for: ACKs, responses and further requests. */
void vb_roce_run(struct vb_roce *roce, vb_time now);

/* Sends the ACKs that are being held back, as a process must before it exits. */
void vb_roce_release_acks(struct vb_roce *roce);

/*
 * The owner runs a UD QP's send queue, and this sends one started request to `dest`, under that
 * QP's lock. The caller completes the request, and flushes.
 */
enum ibv_wc_status vb_roce_send_datagram(struct vb_roce *roce, struct vb_qp *qp,
					 const struct vb_wqe *wqe,
					 const struct vb_datagram_dest *dest);

/* Whether this host's link has room for a datagram to `dest`. If not, it must wait. */
bool vb_roce_may_send_datagram(struct vb_roce *roce, const struct vb_datagram_dest *dest);

/* The flow on which a connected QP of this transport sends at present. */
const struct vb_flow *vb_roce_flow(const struct vb_qp *qp);
