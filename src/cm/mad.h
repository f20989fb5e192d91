/* The connection manager's management datagrams: IBTA volume 1, sections 12.6 and 12.11. */
#pragma once

#include "util/addr.h"

#define VB_CM_MAD_BYTES 256
#define VB_CM_MAX_PRIVATE 224

/* Attribute IDs. */
enum vb_cm_kind {
	VB_CM_REQ = 0x10,
	VB_CM_MRA,
	VB_CM_REJ,
	VB_CM_REP,
	VB_CM_RTU,
	VB_CM_DREQ,
	VB_CM_DREP,
	VB_CM_SIDR_REQ,
	VB_CM_SIDR_REP,
};

enum vb_cm_reason {
	VB_CM_TIMEOUT = 4,
	VB_CM_INVALID_COMM_ID = 6,
	VB_CM_INVALID_SERVICE_ID = 8,
	VB_CM_INVALID_TRANSPORT = 9,
	VB_CM_STALE_CONNECTION = 10,
	VB_CM_INVALID_MTU = 26,
	VB_CM_CONSUMER_REJECT = 28,
	VB_CM_VENDOR_OPTION = 35,
};

enum vb_sidr_status {
	VB_SIDR_VALID,
	VB_SIDR_UNSUPPORTED,
	VB_SIDR_REJECTED,
	VB_SIDR_NO_QP,
};

/* What an MRA or a REJ answers. */
enum vb_cm_subject {
	VB_CM_ABOUT_REQ,
	VB_CM_ABOUT_REP,
	VB_CM_ABOUT_OTHER,
};

enum vb_cm_transport {
	VB_CM_RC,
	VB_CM_UC,
	VB_CM_RD,
	VB_CM_EXTENDED,
};
#define VB_CM_EXTENDED_XRC 1

/*
 * Any message, decoded. Fields that its kind lacks are zero. "Local" is the sender's side.
 * Numbers all have one type, so that one table can both read and write them.
 */
struct vb_cm_msg {
	enum vb_cm_kind kind;
	uint64_t transaction;
	uint64_t local_id, remote_id; /* a SIDR_REQ's ID is local, a SIDR_REP's remote */

	uint64_t service_id, guid, qpn, qkey, pkey;
	uint64_t xrc_qpn;      /* a REP names an XRC target here */
	uint64_t starting_psn; /* as in Linux, the first that the sender expects to receive */
	uint64_t responder_resources, initiator_depth;
	uint64_t transport, extended_transport;
	uint64_t flow_control, srq, retry_count, rnr_retry_count;
	uint64_t local_response_timeout, remote_response_timeout, max_retries;

	struct vb_addr local_gid, remote_gid;
	uint64_t local_lid, remote_lid, mtu, flow_label, rate, traffic_class, hop_limit, sl;
	uint64_t subnet_local, ack_timeout;

	uint64_t subject, service_timeout;
	uint64_t reason;	    /* or a SIDR_REP's status */
	uint64_t info_length, info; /* a REJ's additional information: its first eight bytes */

	uint8_t private_data[VB_CM_MAX_PRIVATE];
};

/* How much private data a kind of message always carries. */
size_t vb_cm_private_size(enum vb_cm_kind kind);

/* False for all but a whole, well-formed message of a known kind. */
bool vb_cm_parse(struct vb_cm_msg *msg, const uint8_t *mad, size_t size);

/* Numbers are cut to the width of their fields. */
void vb_cm_build(const struct vb_cm_msg *msg, uint8_t mad[VB_CM_MAD_BYTES]);
