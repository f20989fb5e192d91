/* --capture for iWARP: each frame becomes one made-up TCP segment. */
#include "transport/iwarp/tcp.h"

enum {
	OUT,
	IN
};

static void record(struct vb_stream_recording *recording, int way, uint8_t flags, const void *bytes,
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
	struct vb_stream_link *link = vb_container_of(conn, struct vb_stream_link, conn);

	record(&link->recording, outgoing ? OUT : IN, VB_TCP_PSH | VB_TCP_ACK, frame, size);
}

/* When both ends write to one file, the responder records both directions, and so their order. */
void vb_stream_recording_open(struct vb_stream_link *link)
{
	struct vb_stream_recording *recording = &link->recording;
	const char *path = link->stream->device->config->capture;
	const struct vb_path *ends = &link->conn.qp->path;

	if (!path[0] || vb_capture_open(&recording->capture, path) < 0)
		return;
	recording->next[OUT] = (struct vb_tcp_segment){
		.source = ends->source,
		.dest = ends->dest,
		.source_port = link->local_port,
		.dest_port = link->remote_port,
	};
	recording->next[IN] = (struct vb_tcp_segment){
		.source = ends->dest,
		.dest = ends->source,
		.source_port = link->remote_port,
		.dest_port = link->local_port,
	};
	if (!link->conn.terms.initiator)
		vb_capture_claim(recording->capture, &ends->dest, link->remote_port);
	else if (vb_capture_is_claimed(recording->capture, &ends->source, link->local_port))
		vb_stream_recording_close(link);
}

void vb_stream_record_exchange(struct vb_stream_link *link,
			       const struct vb_iwarp_exchange *exchange)
{
	struct vb_stream_recording *recording = &link->recording;
	int forth = link->conn.terms.initiator ? OUT : IN, back = !forth;

	if (!recording->capture)
		return;
	record(recording, forth, VB_TCP_SYN, "", 0);
	record(recording, back, VB_TCP_SYN | VB_TCP_ACK, "", 0);
	record(recording, forth, VB_TCP_ACK, "", 0);
	record(recording, forth, VB_TCP_PSH | VB_TCP_ACK, exchange->request.bytes,
	       exchange->request.length);
	record(recording, back, VB_TCP_PSH | VB_TCP_ACK, exchange->reply.bytes,
	       exchange->reply.length);
	link->conn.tap = tap;
}

void vb_stream_recording_close(struct vb_stream_link *link)
{
	vb_capture_close(link->recording.capture);
	link->recording.capture = NULL;
	link->conn.tap = NULL;
}
