/*
 * The hub's stand-in for Linux's RDMA netlink interface, NLDEV, which iproute2's `rdma` speaks.
 *
 * A program's NETLINK_RDMA socket is really one of NETLINK_USERSOCK. Its requests come to the hub
 * as calls, and the hub sends the replies straight to that socket. The hub knows no verbs objects,
 * so for a question about them it calls a census, which each device's worker thread answers.
 */
#pragma once

#include "hub/protocol/client.h"

#include <linux/netlink.h>

enum vb_nldev_call {
	/* Raises vb_host.census, and returns it as a uint32_t. */
	VB_NLDEV_CALL_CENSUS = VB_SERVICE_NLDEV,
	/* A vb_census_page, as long as its resources need. */
	VB_NLDEV_ANSWER_CENSUS,
	/* A vb_nldev_query. -EAGAIN while it awaits the census. */
	VB_NLDEV_QUERY,
};

/* In the order of Linux's summary. */
enum vb_resource_kind {
	VB_RESOURCE_PD,
	VB_RESOURCE_CQ,
	VB_RESOURCE_QP,
	VB_RESOURCE_CM_ID,
	VB_RESOURCE_MR,
	VB_RESOURCE_CTX,
	VB_RESOURCE_SRQ,
	VB_RESOURCE_KINDS
};

struct vb_resource {
	uint8_t kind;	     /* enum vb_resource_kind */
	uint8_t type, state; /* of a QP; `type` also of an SRQ */
	bool has_srq;
	uint32_t number; /* a QP's, or else a handle */
	uint32_t parent; /* the context of a PD or CQ; the PD of others */
	uint32_t users;
	uint32_t remote_qpn, rq_psn, sq_psn, srq;
	uint64_t size; /* a CQ's entries, or a region's bytes */
};

#define VB_CENSUS_PAGE 1024

struct vb_census_page {
	uint32_t census;
	bool first, last;
	struct vb_resource resources[VB_CENSUS_PAGE];
};

struct vb_nldev_query {
	uint32_t port_id; /* of the socket that gets the replies */
	uint32_t census;  /* what VB_NLDEV_CALL_CENSUS returned, or 0 */
	bool impatient;	  /* leave out the processes that have not answered it */
	struct nlmsghdr header;
	char attributes[1024];
};
