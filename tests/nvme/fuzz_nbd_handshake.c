/*
 * Feeds options to the NBD handshake. The input is a series of records: a byte for the option, a
 * byte that counts its data, and that data. With the option 255 the data is the whole message.
 */
#include "lib/fuzz.h"
#include "nbd/handshake.h"

#include <stdlib.h>
#include <string.h>

/* The message has a block of its own, so that a sanitizer sees any read past its end. */
static int feed(struct vb_nbd_handshake *handshake, uint8_t option, const uint8_t *data,
		size_t length)
{
	struct vb_nbd_option_header header;
	size_t before = option == UINT8_MAX ? 0 : sizeof(header);
	uint8_t *message = malloc(before + length + !(before + length));
	int taken;

	vb_put_be64(header.magic, VB_NBD_OPTION_MAGIC);
	vb_put_be32(header.option, option % 8);
	vb_put_be32(header.length, (uint32_t)length);
	memcpy(message, &header, before);
	memcpy(message + before, data, length);
	handshake->output_length = 0;
	taken = vb_nbd_handshake_step(handshake, message, before + length);
	free(message);
	if ((before ? taken != (int)(before + length) : taken > (int)length) ||
	    (taken > 0) != (handshake->output_length > 0))
		abort();
	return taken;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct vb_nbd_description description = { .size = 1 << 20, .block_size = 512 };
	const uint8_t flags[4] = { [3] = size % 4 };
	struct vb_nbd_handshake handshake;

	vb_nbd_handshake_start(&handshake, &description);
	if (vb_nbd_handshake_step(&handshake, flags, sizeof(flags)) != sizeof(flags))
		abort();
	while (size >= 2 && handshake.phase == VB_NBD_AWAIT_OPTION) {
		size_t length = VB_MIN(data[1], size - 2);

		if (feed(&handshake, data[0], data + 2, length) < 0)
			break;
		data += 2 + length;
		size -= 2 + length;
	}
	return 0;
}
