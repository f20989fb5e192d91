/* --capture for iWARP: each frame becomes one made-up TCP segment. */
#include "transport/iwarp/tcp.h"

enum {
	OUT,
	IN
};

static void record(struct vb_iwarp_capture *recording, int way, uint8_t flags, const void *bytes,
		   size_t length)
{
	struct vb_tcp_segment *segment = &recording->next[way];

	segment->flags = flags;
	segment->acknowledged = flags & VB_TCP_ACK ? recording->next[!way].sequence : 0;
	segment->bytes = bytes;
	segment->length = length;
	vb_capture_tcp(recording->capture, segment);
	segment->sequence += flags & VB_TCP_SYN ? 1 : length;
}

static void tap(struct vb_iwarp *conn, bool outgoing, const uint8_t *frame, uint32_t size)
{
	struct vb_iwarp_tcp *tcp = vb_container_of(conn, struct vb_iwarp_tcp, conn);

	record(&tcp->recording, outgoing ? OUT : IN, VB_TCP_PSH | VB_TCP_ACK, frame, size);
}

/* When both ends write to one file, the responder records both directions, and so their order. */
void vb_iwarp_capture_open(struct vb_iwarp_tcp *tcp)
{
	struct vb_iwarp_capture *recording = &tcp->recording;
	const char *path = tcp->transport->base.nic->config->capture;
	const struct vb_path *ends = &tcp->conn.qp->path;

	if (!path[0] || vb_capture_open(&recording->capture, path) < 0)
		return;
	recording->next[OUT] = (struct vb_tcp_segment){
		.source = ends->source,
		.dest = ends->dest,
		.source_port = tcp->local_port,
		.dest_port = tcp->remote_port,
	};
	recording->next[IN] = (struct vb_tcp_segment){
		.source = ends->dest,
		.dest = ends->source,
		.source_port = tcp->remote_port,
		.dest_port = tcp->local_port,
	};
	if (!tcp->conn.terms.initiator)
		vb_capture_claim(recording->capture, &ends->dest, tcp->remote_port);
	else if (vb_capture_is_claimed(recording->capture, &ends->source, tcp->local_port))
		vb_iwarp_capture_close(tcp);
}

void vb_iwarp_capture_exchange(struct vb_iwarp_tcp *tcp, const struct vb_iwarp_exchange *exchange)
{
	struct vb_iwarp_capture *recording = &tcp->recording;
	int forth = tcp->conn.terms.initiator ? OUT : IN, back = !forth;

	if (!recording->capture)
		return;
	record(recording, forth, VB_TCP_SYN, "", 0);
	record(recording, back, VB_TCP_SYN | VB_TCP_ACK, "", 0);
	record(recording, forth, VB_TCP_ACK, "", 0);
	record(recording, forth, VB_TCP_PSH | VB_TCP_ACK, exchange->request.bytes,
	       exchange->request.length);
	record(recording, back, VB_TCP_PSH | VB_TCP_ACK, exchange->reply.bytes,
	       exchange->reply.length);
	tcp->conn.tap = tap;
}

void vb_iwarp_capture_close(struct vb_iwarp_tcp *tcp)
{
	vb_capture_close(tcp->recording.capture);
	tcp->recording.capture = NULL;
	tcp->conn.tap = NULL;
}
