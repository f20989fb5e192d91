#include "stream.h"

#define IN_FLIGHT 8

static uint32_t message_length(unsigned number)
{
	return number % 2 ? 1 + number % 40 : 1 + number * 37 % STREAM_SLOT;
}

static unsigned message_seed(int stream, unsigned number)
{
	return 1 + number * STREAMS + stream;
}

int send_stream(void *object, void *args)
{
	struct end *end = object;
	struct ibv_wc wc;

	for (unsigned number = 0; number < STREAM_MESSAGES + IN_FLIGHT; number++) {
		struct work work = work_for(end, IBV_WR_SEND, message_length(number));
		uint32_t offset = number % IN_FLIGHT * STREAM_SLOT;

		if (number >= IN_FLIGHT && (wait_directly(end, &wc, PATIENCE_MS) || wc.status))
			return EIO;
		if (number >= STREAM_MESSAGES)
			continue;
		for (uint32_t i = 0; i < message_length(number); i++)
			end->buffer[offset + i] = pattern(message_seed(*(int *)args, number), i);
		work.sge[0].addr += offset;
		if (post_directly(end, &work))
			return EIO;
	}
	return 0;
}

static void post_receives(struct stream_reader *reader)
{
	/* So few that senders run into RNR, except on iWARP, where that is fatal. */
	unsigned each = is_iwarp() ? STREAM_MESSAGES : IN_FLIGHT;

	for (unsigned slot = 0; slot < each * STREAMS; slot++)
		post_receive(reader->ends[slot % STREAMS], slot, slot * STREAM_SLOT, STREAM_SLOT);
}

void open_streams(struct stream_reader *reader, struct end *senders[STREAMS], bool shared)
{
	spec.min_rnr_timer = 1;
	spec.cap.max_recv_wr = STREAM_MESSAGES;
	spec.cq_size = STREAMS * STREAM_MESSAGES;
	spec.srq_size = shared ? STREAMS * STREAM_MESSAGES : 0;
	for (int i = 0; i < STREAMS; i++) {
		reader->ends[i] = i ? open_sibling(reader->ends[0]) : open_end(0);
		reader->next[i] = 0;
		connect_ends(senders[i], reader->ends[i]);
	}
	post_receives(reader);
}

void read_streams(struct stream_reader *reader)
{
	for (int left = STREAMS * STREAM_MESSAGES; left > 0; left--) {
		struct ibv_wc wc = next_completion(reader->ends[0]);
		uint32_t offset = wc.wr_id * STREAM_SLOT;
		unsigned number;
		int stream = 0;

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		while (stream < STREAMS && reader->ends[stream]->self.qpn != wc.qp_num)
			stream++;
		require(stream < STREAMS);
		number = reader->next[stream]++;
		assert_int_equal(wc.byte_len, message_length(number));
		expect_bytes(reader->ends[stream], offset, wc.byte_len,
			     message_seed(stream, number));
		if (!is_iwarp())
			post_receive(reader->ends[stream], wc.wr_id, offset, STREAM_SLOT);
	}
	expect_no_completion(reader->ends[0]);
}
