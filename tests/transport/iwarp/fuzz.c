/*
 * Feeds one stream to two like ends, whole and in pieces. They must end alike, and touch nothing
 * outside their region. The input is the stream itself, or changes to a good one.
 */
#include "lib/fuzz.h"
#include "rig.h"

#include <stdlib.h>

#define SIZE 1024
#define MAX_STREAM 8192

static void post_one_of_each(struct rig *rig)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_RDMA_READ,	    IBV_WR_SEND,       IBV_WR_ATOMIC_FETCH_AND_ADD,
		IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_CMP_AND_SWP,
	};

	for (size_t i = 0; i < VB_LEN(opcodes); i++) {
		struct ibv_sge sge = rig_sge(rig, SIZE - 8 * (i + 1), 8);
		struct ibv_send_wr wr = rig_request(rig, opcodes[i], &sge);

		rig_post_recv(rig, 16 * i, 16);
		rig_post(rig, &wr);
	}
}

/* An end with requests of its own outstanding, which are left in `requests`. */
static struct rig *new_end(bool crc, uint8_t *requests, size_t *length)
{
	struct vb_mpa_terms terms = { .initiator = true, .crc = crc, .ird = 3, .ord = 3 };
	struct rig *rig = rig_new(&terms, SIZE);

	post_one_of_each(rig);
	*length = rig_output(rig, requests, MAX_STREAM);
	return rig;
}

/* What a like peer would send: its own requests, and the answers to ours. */
static size_t good_stream(bool crc, uint8_t *stream)
{
	size_t length;
	struct rig *peer = new_end(crc, stream, &length);

	vb_iwarp_receive(&peer->conn, stream, length);
	length += rig_output(peer, stream + length, MAX_STREAM - length);
	rig_free(peer);
	return length;
}

static void compare(struct rig *a, struct rig *b)
{
	static uint8_t out_a[MAX_STREAM], out_b[MAX_STREAM];
	size_t length = rig_output(a, out_a, sizeof(out_a));
	struct ibv_wc wc_a, wc_b;

	if (length != rig_output(b, out_b, sizeof(out_b)) || memcmp(out_a, out_b, length) != 0 ||
	    memcmp(a->memory, b->memory, SIZE) != 0)
		abort();
	while (rig_poll(a, 1, &wc_a))
		if (!rig_poll(b, 1, &wc_b) || wc_a.status != wc_b.status ||
		    wc_a.wr_id != wc_b.wr_id)
			abort();
	if (rig_poll(b, 1, &wc_b) ||
	    (a->conn.state == VB_IWARP_OPEN) != (vb_qp_state(&a->qp) == IBV_QPS_RTS))
		abort();
}

static void feed_both_ways(bool crc, size_t piece, const uint8_t *stream, size_t length)
{
	static uint8_t requests[MAX_STREAM];
	size_t ignored;
	struct rig *whole = new_end(crc, requests, &ignored);
	struct rig *pieces = new_end(crc, requests, &ignored);

	vb_iwarp_receive(&whole->conn, stream, length);
	for (size_t at = 0; at < length; at += piece)
		vb_iwarp_receive(&pieces->conn, stream + at, VB_MIN(piece, length - at));
	compare(whole, pieces);
	rig_free(whole);
	rig_free(pieces);
}

static void feed_mpa(bool is_reply, const uint8_t *data, size_t size)
{
	struct vb_mpa_bytes in = { .length = 16 }, out;
	struct vb_mpa_wish wish = { 2, true, false, 1, 1 };
	struct vb_mpa_frame frame, reply;
	struct vb_mpa_terms terms;
	int missing;

	memcpy(in.bytes, is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame", 16);
	while ((missing = vb_mpa_missing(&in, is_reply)) > 0 && size--)
		in.bytes[in.length++] = *data++;
	if (missing != 0 || vb_mpa_decode(&in, &frame) != 0)
		return;
	vb_mpa_encode(&frame, &out);
	if (is_reply)
		vb_mpa_conclude(&wish, &frame, &terms);
	else
		vb_mpa_accept(&frame, &wish, &reply, &terms);
	if (out.length != in.length || terms.ird > VB_MAX_RD_ATOMIC || terms.ord > wish.ord)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static uint8_t stream[MAX_STREAM];
	size_t length, piece;
	bool crc;

	if (size < 2)
		return 0;
	crc = (data[0] & 0x0c) == 0x0c;
	piece = 1 + data[1] % 64;
	if ((data[0] & 3) == 0) {
		feed_mpa(data[1] & 1, data + 2, size - 2);
	} else if ((data[0] & 3) == 1) {
		feed_both_ways(crc, piece, data + 2, size - 2);
	} else {
		length = good_stream(crc, stream);
		for (size_t i = 2; i + 3 <= size && i <= 2 + 3 * (size_t)(data[0] >> 4); i += 3)
			stream[vb_get_be16(data + i) % length] = data[i + 2];
		feed_both_ways(crc, piece, stream, length);
	}
	return 0;
}
