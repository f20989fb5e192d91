/* The negotiation with one client: bytes in, bytes out. Every export name means the one export. */
#pragma once

#include "nbd/protocol.h"

/* A message is no longer than this. */
#define VB_NBD_MAX_OPTION 16384

/* What a client is told of the export. */
struct vb_nbd_description {
	uint64_t size;
	uint32_t block_size;
	bool read_only;
};

enum vb_nbd_phase {
	VB_NBD_AWAIT_FLAGS,
	VB_NBD_AWAIT_OPTION,
	VB_NBD_TRANSMISSION,
	VB_NBD_ABORTED,
};

struct vb_nbd_handshake {
	enum vb_nbd_phase phase;
	const struct vb_nbd_description *description;
	bool no_zeroes;
	uint8_t output[160]; /* the caller sends it, and zeroes the length, before the next step */
	size_t output_length;
};

void vb_nbd_handshake_start(struct vb_nbd_handshake *handshake,
			    const struct vb_nbd_description *description);

/* Takes one message. Returns its length, 0 if it is not whole yet, or -1 if it is none of NBD's. */
int vb_nbd_handshake_step(struct vb_nbd_handshake *handshake, const uint8_t *input, size_t length);
