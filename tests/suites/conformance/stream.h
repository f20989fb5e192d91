/* Streams of numbered SENDs, for tests in which several senders run at once. */
#pragma once

#include "harness/suite.h"

#define STREAM_MESSAGES 170
#define STREAM_SLOT 2048
#define STREAMS 3

/*
 * Sends a whole stream from an end with a CQ of its own. `args` points to the stream's number, an
 * int. It is a node_function, and returns 0 or an errno.
 */
int send_stream(void *end, void *args);

struct stream_reader {
	struct end *ends[STREAMS]; /* siblings, one for each stream */
	unsigned next[STREAMS];
};

/* Connects each sender to a QP in this process. Those share a CQ, and if `shared` an SRQ. */
void open_streams(struct stream_reader *reader, struct end *senders[STREAMS], bool shared);

/* Checks that every message of every stream comes once, whole and in order. */
void read_streams(struct stream_reader *reader);
