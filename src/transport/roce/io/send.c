/* A packet I/O's way out. */
#include "transport/roce/io/internal.h"
#include "transport/roce/proto/headers.h"
#include "transport/roce/proto/icrc.h"
#include "util/bytes.h"
#include "util/log.h"

#include <errno.h>

#define MOST_SEGMENTS 64 /* as old kernels allow */

/* Each datagram of a batch was sealed for the ID of its place in it. Alone, it gets ID 0. */
VB_COLD static int transmit_singly(struct vb_packet_io *io)
{
	struct vb_tx_batch *batch = &io->batch;
	int err = 0;

	for (uint32_t at = 0; !err && at < batch->length; at += batch->size) {
		struct iovec data = { batch->bytes + at, VB_MIN(batch->size, batch->length - at) };

		vb_icrc_seal(&batch->flow, 0, data.iov_base, data.iov_len);
		err = vb_tx_socket_send(io, batch->sender, &batch->flow, data, batch->size);
	}
	if (!err) {
		vb_debug("batches to %s are refused: sending datagrams singly",
			 vb_addr_format(&batch->flow.dest).text);
		io->unbatched = true;
	}
	return err;
}

VB_OUT_OF_LINE void vb_packet_io_flush(struct vb_packet_io *io)
{
	struct vb_tx_batch *batch = &io->batch;
	int err;

	if (!batch->count)
		return;
	err = vb_tx_socket_send(io, batch->sender, &batch->flow,
				(struct iovec){ batch->bytes, batch->length }, batch->size);
	if (vb_unlikely(batch->count > 1 && (err == EIO || err == EINVAL)))
		err = transmit_singly(io);
	if (vb_unlikely(err))
		vb_packet_io_report(io, &batch->flow, err);
	batch->count = batch->length = 0;
}

static bool same_flow(const struct vb_flow *a, const struct vb_flow *b)
{
	return a->traffic_class == b->traffic_class && a->hop_limit == b->hop_limit &&
	       vb_addr_equal(&a->dest, &b->dest);
}

/* Opening a socket may close the batch's. NULL on failure. */
static struct vb_tx_socket *sender_for(struct vb_packet_io *io, const struct vb_flow *flow,
				       bool settled)
{
	struct vb_tx_socket *sender = io->latest;

	if (vb_likely(sender && vb_tx_socket_serves(sender, flow, settled)))
		return sender;
	sender = vb_tx_socket_find(io, flow, settled);
	if (sender)
		return sender;
	vb_packet_io_flush(io);
	return vb_tx_socket_open(io, flow);
}

uint32_t vb_packet_io_room(struct vb_packet_io *io, const struct vb_flow *flow, vb_time now)
{
	struct vb_tx_socket *sender = io->down ? NULL : sender_for(io, flow, false);
	uint32_t room, pending;

	if (!sender)
		return UINT32_MAX;
	room = vb_link_queue_room(&sender->queue, sender->fd, now);
	pending = io->batch.sender == sender ? io->batch.length : 0;
	if (vb_likely(room > pending))
		return room - pending;
	vb_packet_io_flush(io);
	return vb_link_queue_room(&sender->queue, sender->fd, now);
}

/* Returns where a packet of `length` bytes goes. Its IPv4 ID will be the batch's `count`. */
static uint8_t *begin_packet(struct vb_packet_io *io, struct vb_tx_socket *sender,
			     const struct vb_flow *flow, uint32_t length)
{
	struct vb_tx_batch *batch = &io->batch;

	if (batch->count &&
	    (sender != batch->sender || length > batch->size || !same_flow(flow, &batch->flow)))
		vb_packet_io_flush(io);
	if (!batch->count) {
		batch->flow = *flow;
		batch->sender = sender;
		batch->size = length;
	}
	return batch->bytes + batch->length;
}

static void end_packets(struct vb_packet_io *io, uint32_t count, uint32_t length)
{
	struct vb_tx_batch *batch = &io->batch;

	batch->count += count;
	batch->length += count * length;
	if (length < batch->size || batch->length + batch->size > VB_BATCH_BYTES ||
	    batch->count == MOST_SEGMENTS || io->unbatched)
		vb_packet_io_flush(io);
}

void vb_packet_io_send_held(struct vb_packet_io *io, const struct vb_packet *packet)
{
	struct vb_tx_socket *sender = sender_for(io, &packet->flow, true);
	uint8_t *bytes;

	if (!sender)
		return;
	/* Its ICRC may have either of two forms, so it keeps its ID. */
	if (packet->bytes[0] == VB_FLUSH_REQUEST)
		vb_packet_io_flush(io);
	bytes = begin_packet(io, sender, &packet->flow, packet->length);
	memcpy(bytes, packet->bytes, packet->length);
	vb_icrc_renumber(&packet->flow, io->batch.count, bytes, packet->length);
	end_packets(io, 1, packet->length);
}

/* Shows a packet to the capture and the fabric. Returns whether it goes on untouched. */
VB_OUT_OF_LINE static bool inspect(struct vb_packet_io *io, const struct vb_tx_packet *tx)
{
	struct vb_packet packet = { .flow = tx->flow, .bytes = tx->header, .length = tx->length };
	const struct vb_bth *bth = (const void *)tx->header;
	struct vb_fault_action action;

	/* The fabric judges by the headers alone, but tells MADs apart by their contents. */
	if (io->capture || vb_get_be24(bth->dest_qp) == VB_GSI_QPN)
		packet = vb_tx_packet_write(tx, 0, io->scratch);
	if (io->capture)
		vb_capture_roce(io->capture, &packet);
	if (!io->filter->fabric || vb_packet_io_admit(io, &packet, false, &action))
		return true;
	if (action.copies) {
		packet = vb_tx_packet_write(tx, 0, io->scratch);
		vb_packet_io_hold(io, &packet, false, &action);
	}
	return false;
}

void vb_packet_io_send(struct vb_packet_io *io, const struct vb_tx_packet *tx)
{
	struct vb_tx_socket *sender = io->down ? NULL : sender_for(io, &tx->flow, false);
	struct vb_tx_packet moved;
	uint8_t *bytes;

	if (vb_unlikely(!sender))
		return;
	if (vb_unlikely(sender->port != sender->wanted_port)) {
		moved = *tx;
		moved.flow.source_port = sender->port;
		tx = &moved;
	}
	if (vb_unlikely(io->filter->fabric))
		io->judged_at = vb_now();
	if (vb_unlikely(io->capture || io->filter->fabric) && !inspect(io, tx))
		return;
	bytes = begin_packet(io, sender, &tx->flow, tx->length);
	vb_tx_packet_write(tx, io->batch.count, bytes);
	end_packets(io, 1, tx->length);
}

static void skip(struct vb_tx_packet *tx, uint32_t count)
{
	vb_tx_packet_renumber(tx, count);
	tx->payload.span[0].addr += (uint64_t)count * tx->payload.span[0].length;
}

/* Batches `count` packets from `tx` on, and leaves `tx` at the next. */
static void add_run(struct vb_packet_io *io, struct vb_tx_socket *sender, struct vb_tx_packet *tx,
		    uint32_t count)
{
	struct vb_tx_batch *batch = &io->batch;

	while (count) {
		uint8_t *bytes = begin_packet(io, sender, &tx->flow, tx->length);
		uint32_t room = VB_MIN((VB_BATCH_BYTES - batch->length) / tx->length,
				       MOST_SEGMENTS - batch->count);
		uint32_t taken =
			tx->length < batch->size || io->unbatched ? 1 : VB_MIN(count, room);

		vb_icrc_write_run(tx, taken, batch->count, bytes);
		end_packets(io, taken, tx->length);
		skip(tx, taken);
		count -= taken;
	}
}

bool vb_packet_io_send_run(struct vb_packet_io *io, const struct vb_tx_packet *tx, uint32_t count)
{
	struct vb_tx_socket *sender = io->down ? NULL : sender_for(io, &tx->flow, false);
	uint32_t passed = io->capture || io->filter->fabric ? 0 : count;
	struct vb_tx_packet first, next;

	if (vb_unlikely(!sender))
		return false;
	first = *tx;
	first.flow.source_port = sender->port;
	if (vb_unlikely(!passed)) {
		io->judged_at = vb_now();
		for (next = first; count; count--, skip(&next, 1)) {
			if (inspect(io, &next)) {
				passed++;
				continue;
			}
			add_run(io, sender, &first, passed);
			skip(&first, 1);
			passed = 0;
		}
	}
	add_run(io, sender, &first, passed);
	return true;
}
