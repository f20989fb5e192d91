/* RoCEv2 for a device: the engine of proto/ joined to sockets. All under the device's lock. */
#pragma once

#include "transport/roce/io/packet_io.h"
#include "transport/roce/proto/roce.h"
#include "transport/transport.h"

/* A socket that receives: for one of the device's addresses, or for a multicast group. */
struct vb_rx_socket {
	struct vb_list link;
	struct vb_watch watch;
	struct vb_roce_transport *transport;
	struct vb_addr addr;
	uint32_t member_count; /* of a group */
	uint32_t *members;     /* QP numbers */
};

struct vb_roce_transport {
	struct vb_transport base;
	struct vb_roce roce;
	struct vb_packet_io io;

	struct vb_list rx_sockets;
	struct vb_rx_socket *busiest; /* the latest to have had packets */
	uint32_t polls;
	bool asleep;
	struct vb_poller poller;

	struct vb_timer cork; /* armed while packets of posted requests wait for more */
	vb_time posted_at;
	vb_time cork_from, cork_penalty;

	bool on_every_gid;
	uint32_t port_version;	/* when the GIDs were last looked at */
	struct vb_addr refused; /* the latest destination of datagrams that cannot be reached */
};

static inline struct vb_roce_transport *vb_roce_transport_of(struct vb_transport *base)
{
	return vb_container_of(base, struct vb_roce_transport, base);
}

/* cork.c */

/* For vb_roce_io_ops.posted. */
void vb_cork_posted(struct vb_roce *roce, vb_time now);
/* The program has stopped posting: sends the packets that waited for more. */
void vb_cork_release(struct vb_timer *cork, vb_time now);

/* rx_socket.c */

void vb_rx_sockets_init(struct vb_roce_transport *transport);
void vb_rx_sockets_close(struct vb_roce_transport *transport);
struct vb_rx_socket *vb_rx_socket_find(const struct vb_roce_transport *transport,
				       const struct vb_addr *addr);
/* Takes over `fd`, whatever it returns. */
int vb_rx_socket_add(struct vb_roce_transport *transport, const struct vb_addr *addr, int fd);
void vb_rx_socket_remove(struct vb_rx_socket *rx_socket);

/* datagram.c. The first three are for vb_transport_ops. */

enum vb_datagram_result vb_roce_transport_send_datagram(struct vb_transport *base,
							struct vb_datagram *datagram);
int vb_roce_transport_join(struct vb_transport *base, struct vb_qp *qp,
			   const struct vb_addr *group);
void vb_roce_transport_leave(struct vb_transport *base, struct vb_qp *qp,
			     const struct vb_addr *group);

void vb_roce_transport_receive_multicast(struct vb_roce_transport *transport,
					 const struct vb_packet *packet);
