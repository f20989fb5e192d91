#include "nbd/handshake.h"

#include "util/assert.h"

#define EXPORT_NAME_PADDING 124
#define LEAST_PREFERRED_BLOCK 4096

static void put(struct vb_nbd_handshake *handshake, size_t size, uint64_t value)
{
	vb_assert(handshake->output_length + size <= sizeof(handshake->output));
	while (size--)
		handshake->output[handshake->output_length++] = (uint8_t)(value >> 8 * size);
}

void vb_nbd_handshake_start(struct vb_nbd_handshake *handshake,
			    const struct vb_nbd_description *description)
{
	*handshake = (struct vb_nbd_handshake){ .description = description };
	put(handshake, 8, VB_NBD_MAGIC);
	put(handshake, 8, VB_NBD_OPTION_MAGIC);
	put(handshake, 2, VB_NBD_FLAG_FIXED_NEWSTYLE | VB_NBD_FLAG_NO_ZEROES);
}

/* The caller adds `length` bytes. */
static void reply(struct vb_nbd_handshake *handshake, uint32_t option, uint32_t type,
		  uint32_t length)
{
	put(handshake, 8, VB_NBD_OPTION_REPLY_MAGIC);
	put(handshake, 4, option);
	put(handshake, 4, type);
	put(handshake, 4, length);
}

/* Nothing is cached here, so a flush covers the writes of every connection. */
static void put_export(struct vb_nbd_handshake *handshake)
{
	unsigned changes =
		VB_NBD_FLAG_SEND_FUA | VB_NBD_FLAG_SEND_TRIM | VB_NBD_FLAG_SEND_WRITE_ZEROES;

	put(handshake, 8, handshake->description->size);
	put(handshake, 2,
	    VB_NBD_FLAG_HAS_FLAGS | VB_NBD_FLAG_SEND_FLUSH | VB_NBD_FLAG_CAN_MULTI_CONN |
		    (handshake->description->read_only ? VB_NBD_FLAG_READ_ONLY : changes));
}

/* A name and a list of 16-bit requests, each after its length. */
static bool is_info_request(const uint8_t *data, uint32_t length)
{
	uint32_t name_length = length < 6 ? 0 : vb_get_be32(data);

	return length >= 6 && name_length <= length - 6 &&
	       length - 6 - name_length == 2u * vb_get_be16(data + 4 + name_length);
}

static void describe(struct vb_nbd_handshake *handshake, uint32_t option)
{
	reply(handshake, option, VB_NBD_REP_INFO, 12);
	put(handshake, 2, VB_NBD_INFO_EXPORT);
	put_export(handshake);
	reply(handshake, option, VB_NBD_REP_INFO, 14);
	put(handshake, 2, VB_NBD_INFO_BLOCK_SIZE);
	put(handshake, 4, 1);
	put(handshake, 4, VB_MAX(handshake->description->block_size, LEAST_PREFERRED_BLOCK));
	put(handshake, 4, VB_NBD_MAX_PAYLOAD);
	reply(handshake, option, VB_NBD_REP_ACK, 0);
}

/* Returns the next phase. */
static enum vb_nbd_phase take_option(struct vb_nbd_handshake *handshake, uint32_t option,
				     const uint8_t *data, uint32_t length)
{
	switch (option) {
	case VB_NBD_OPT_EXPORT_NAME:
		put_export(handshake);
		for (int i = 0; i < EXPORT_NAME_PADDING && !handshake->no_zeroes; i++)
			put(handshake, 1, 0);
		return VB_NBD_TRANSMISSION;
	case VB_NBD_OPT_ABORT:
		reply(handshake, option, VB_NBD_REP_ACK, 0);
		return VB_NBD_ABORTED;
	case VB_NBD_OPT_LIST:
		if (length)
			break;
		reply(handshake, option, VB_NBD_REP_SERVER, 4);
		put(handshake, 4, 0);
		reply(handshake, option, VB_NBD_REP_ACK, 0);
		return VB_NBD_AWAIT_OPTION;
	case VB_NBD_OPT_INFO:
	case VB_NBD_OPT_GO:
		if (!is_info_request(data, length))
			break;
		describe(handshake, option);
		return option == VB_NBD_OPT_GO ? VB_NBD_TRANSMISSION : VB_NBD_AWAIT_OPTION;
	default:
		reply(handshake, option, VB_NBD_REP_ERR_UNSUP, 0);
		return VB_NBD_AWAIT_OPTION;
	}
	reply(handshake, option, VB_NBD_REP_ERR_INVALID, 0);
	return VB_NBD_AWAIT_OPTION;
}

static int take_flags(struct vb_nbd_handshake *handshake, uint32_t flags)
{
	if (flags & ~(uint32_t)(VB_NBD_FLAG_FIXED_NEWSTYLE | VB_NBD_FLAG_NO_ZEROES))
		return -1;
	handshake->no_zeroes = flags & VB_NBD_FLAG_NO_ZEROES;
	handshake->phase = VB_NBD_AWAIT_OPTION;
	return sizeof(flags);
}

int vb_nbd_handshake_step(struct vb_nbd_handshake *handshake, const uint8_t *input, size_t length)
{
	const struct vb_nbd_option_header *header = (const void *)input;
	uint32_t data_length;

	if (handshake->phase == VB_NBD_AWAIT_FLAGS)
		return length < sizeof(uint32_t) ? 0 : take_flags(handshake, vb_get_be32(input));
	if (length < sizeof(*header))
		return 0;
	data_length = vb_get_be32(header->length);
	if (vb_get_be64(header->magic) != VB_NBD_OPTION_MAGIC ||
	    data_length > VB_NBD_MAX_OPTION - sizeof(*header))
		return -1;
	if (length - sizeof(*header) < data_length)
		return 0;
	handshake->phase = take_option(handshake, vb_get_be32(header->option),
				       input + sizeof(*header), data_length);
	return (int)(sizeof(*header) + data_length);
}
