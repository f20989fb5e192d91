#include "cm/mad.h"

#include "util/bytes.h"

/* The common header: IBTA volume 1, section 13.4.3. */
struct header {
	uint8_t base_version, class, class_version, method;
	uint8_t status[2], class_specific[2];
	uint8_t transaction[8];
	uint8_t attribute[2], reserved[2], modifier[4];
};
static_assert(sizeof(struct header) == 24, "MAD header wire size");

#define BASE_VERSION 1
#define CLASS_CM 7
#define CLASS_VERSION 2
#define METHOD_SEND 3

#define LOCAL_GID_AT 56
#define REMOTE_GID_AT 72
#define MAX_REJECT_INFO 72

struct field {
	uint16_t member;
	uint16_t first_bit; /* after the header, most significant first */
	uint8_t width;
};

#define FIELD(name, byte, bit, width)                                                              \
	{                                                                                          \
		offsetof(struct vb_cm_msg, name), 8 * (byte) + (bit), width                        \
	}

static const struct field req_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(service_id, 8, 0, 64),
	FIELD(guid, 16, 0, 64),
	FIELD(qkey, 28, 0, 32),
	FIELD(qpn, 32, 0, 24),
	FIELD(responder_resources, 35, 0, 8),
	FIELD(initiator_depth, 39, 0, 8),
	FIELD(remote_response_timeout, 43, 0, 5),
	FIELD(transport, 43, 5, 2),
	FIELD(flow_control, 43, 7, 1),
	FIELD(starting_psn, 44, 0, 24),
	FIELD(local_response_timeout, 47, 0, 5),
	FIELD(retry_count, 47, 5, 3),
	FIELD(pkey, 48, 0, 16),
	FIELD(mtu, 50, 0, 4),
	FIELD(rnr_retry_count, 50, 5, 3),
	FIELD(max_retries, 51, 0, 4),
	FIELD(srq, 51, 4, 1),
	FIELD(extended_transport, 51, 5, 3),
	FIELD(local_lid, 52, 0, 16),
	FIELD(remote_lid, 54, 0, 16),
	FIELD(flow_label, 88, 0, 20),
	FIELD(rate, 91, 2, 6),
	FIELD(traffic_class, 92, 0, 8),
	FIELD(hop_limit, 93, 0, 8),
	FIELD(sl, 94, 0, 4),
	FIELD(subnet_local, 94, 4, 1),
	FIELD(ack_timeout, 95, 0, 5),
};

static const struct field mra_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(remote_id, 4, 0, 32),
	FIELD(subject, 8, 0, 2),
	FIELD(service_timeout, 9, 0, 5),
};

static const struct field rej_fields[] = {
	FIELD(local_id, 0, 0, 32),   FIELD(remote_id, 4, 0, 32), FIELD(subject, 8, 0, 2),
	FIELD(info_length, 9, 0, 7), FIELD(reason, 10, 0, 16),	 FIELD(info, 12, 0, 64),
};

static const struct field rep_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(remote_id, 4, 0, 32),
	FIELD(qkey, 8, 0, 32),
	FIELD(qpn, 12, 0, 24),
	FIELD(xrc_qpn, 16, 0, 24),
	FIELD(starting_psn, 20, 0, 24),
	FIELD(responder_resources, 24, 0, 8),
	FIELD(initiator_depth, 25, 0, 8),
	FIELD(flow_control, 26, 7, 1),
	FIELD(rnr_retry_count, 27, 0, 3),
	FIELD(srq, 27, 3, 1),
	FIELD(guid, 28, 0, 64),
};

static const struct field id_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(remote_id, 4, 0, 32),
};

static const struct field dreq_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(remote_id, 4, 0, 32),
	FIELD(qpn, 8, 0, 24),
};

static const struct field sidr_req_fields[] = {
	FIELD(local_id, 0, 0, 32),
	FIELD(pkey, 4, 0, 16),
	FIELD(service_id, 8, 0, 64),
};

static const struct field sidr_rep_fields[] = {
	FIELD(remote_id, 0, 0, 32),   FIELD(reason, 4, 0, 8), FIELD(qpn, 8, 0, 24),
	FIELD(service_id, 12, 0, 64), FIELD(qkey, 20, 0, 32),
};

/* In the order of enum vb_cm_kind. Private data fills the end of the datagram. */
static const struct layout {
	const struct field *fields;
	size_t count;
	size_t private_size;
} layouts[] = {
	{ req_fields, VB_LEN(req_fields), 92 },
	{ mra_fields, VB_LEN(mra_fields), 222 },
	{ rej_fields, VB_LEN(rej_fields), 148 },
	{ rep_fields, VB_LEN(rep_fields), 196 },
	{ id_fields, VB_LEN(id_fields), 224 },
	{ dreq_fields, VB_LEN(dreq_fields), 220 },
	{ id_fields, VB_LEN(id_fields), 224 },
	{ sidr_req_fields, VB_LEN(sidr_req_fields), 216 },
	{ sidr_rep_fields, VB_LEN(sidr_rep_fields), 136 },
};

size_t vb_cm_private_size(enum vb_cm_kind kind)
{
	return layouts[kind - VB_CM_REQ].private_size;
}

/* Each field lies within the eight bytes from its first, and those within the datagram. */
static void read_field(struct vb_cm_msg *msg, const uint8_t *body, const struct field *field)
{
	uint64_t window = vb_get_be64(body + field->first_bit / 8);
	uint64_t value = window << field->first_bit % 8 >> (64 - field->width);

	memcpy((char *)msg + field->member, &value, sizeof(value));
}

static void write_field(const struct vb_cm_msg *msg, uint8_t *body, const struct field *field)
{
	uint8_t *window = body + field->first_bit / 8;
	uint64_t value;

	memcpy(&value, (const char *)msg + field->member, sizeof(value));
	value = value << (64 - field->width) >> field->first_bit % 8;
	vb_put_be64(window, vb_get_be64(window) | value);
}

static bool is_cm_header(const struct header *header)
{
	uint16_t kind = vb_get_be16(header->attribute);

	return header->base_version == BASE_VERSION && header->class == CLASS_CM &&
	       header->class_version == CLASS_VERSION && header->method == METHOD_SEND &&
	       kind >= VB_CM_REQ && kind <= VB_CM_SIDR_REP;
}

bool vb_cm_parse(struct vb_cm_msg *msg, const uint8_t *mad, size_t size)
{
	const struct header *header = (const void *)mad;
	const struct layout *layout;
	const uint8_t *body;

	if (size != VB_CM_MAD_BYTES || !is_cm_header(header))
		return false;
	*msg = (struct vb_cm_msg){
		.kind = vb_get_be16(header->attribute),
		.transaction = vb_get_be64(header->transaction),
	};
	body = mad + sizeof(*header);
	layout = &layouts[msg->kind - VB_CM_REQ];
	for (size_t i = 0; i < layout->count; i++)
		read_field(msg, body, &layout->fields[i]);
	if (msg->kind == VB_CM_REQ) {
		memcpy(&msg->local_gid, body + LOCAL_GID_AT, sizeof(msg->local_gid));
		memcpy(&msg->remote_gid, body + REMOTE_GID_AT, sizeof(msg->remote_gid));
	}
	memcpy(msg->private_data, mad + size - layout->private_size, layout->private_size);
	return msg->subject <= VB_CM_ABOUT_OTHER && msg->info_length <= MAX_REJECT_INFO;
}

void vb_cm_build(const struct vb_cm_msg *msg, uint8_t mad[VB_CM_MAD_BYTES])
{
	const struct layout *layout = &layouts[msg->kind - VB_CM_REQ];
	struct header *header = (void *)mad;
	uint8_t *body = mad + sizeof(*header);

	memset(mad, 0, VB_CM_MAD_BYTES);
	header->base_version = BASE_VERSION;
	header->class = CLASS_CM;
	header->class_version = CLASS_VERSION;
	header->method = METHOD_SEND;
	vb_put_be64(header->transaction, msg->transaction);
	vb_put_be16(header->attribute, msg->kind);
	for (size_t i = 0; i < layout->count; i++)
		write_field(msg, body, &layout->fields[i]);
	if (msg->kind == VB_CM_REQ) {
		memcpy(body + LOCAL_GID_AT, &msg->local_gid, sizeof(msg->local_gid));
		memcpy(body + REMOTE_GID_AT, &msg->remote_gid, sizeof(msg->remote_gid));
	}
	memcpy(mad + VB_CM_MAD_BYTES - layout->private_size, msg->private_data,
	       layout->private_size);
}
