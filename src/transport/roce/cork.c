/* Gathers the packets of a burst of posts into one system call. */
#include "transport/roce/internal.h"

/* Posts that are closer together than this are a burst. */
#define BURST_GAP (3 * VB_US)
/* A program that lets a burst's packets wait this long has them sent singly for a while. */
#define CORK_PATIENCE (50 * VB_US)

/*
 * A system call costs thirty times what a small request does. So the first of a burst goes at
 * once, and the others together when the program next polls.
 */
void vb_cork_posted(struct vb_roce *roce, vb_time now)
{
	struct vb_roce_transport *transport = vb_container_of(roce, struct vb_roce_transport, roce);

	if (now - transport->posted_at >= BURST_GAP || now < transport->cork_from)
		vb_packet_io_flush(&transport->io);
	else if (!transport->cork.armed && transport->io.batch.count)
		vb_timer_set(roce->timers, &transport->cork, now + 2 * CORK_PATIENCE);
	transport->posted_at = vb_now();
}

void vb_cork_release(struct vb_timer *cork, vb_time now)
{
	struct vb_roce_transport *transport = vb_container_of(cork, struct vb_roce_transport, cork);

	if (now - transport->posted_at <= CORK_PATIENCE) {
		transport->cork_penalty = 0;
	} else if (transport->io.batch.count) {
		transport->cork_penalty = VB_MIN(2 * transport->cork_penalty + VB_MS, VB_SECOND);
		transport->cork_from = now + transport->cork_penalty;
	}
	vb_timer_cancel(transport->roce.timers, cork);
	vb_packet_io_flush(&transport->io);
}
