/*
 * The hub's iWARP service. The hub does the MPA exchange, lends the socket to the QP's process,
 * and keeps a copy, so that it can close the connection in good order whatever befalls that
 * process.
 */
#pragma once

#include "hub/protocol/client.h"
#include "hub/protocol/handover.h"
#include "transport/iwarp/proto/mpa.h"

/* The `data` of a vb_handover. */
struct vb_iwarp_loan {
	uint64_t serial; /* the request of both calls */
	struct vb_mpa_terms terms;
};
static_assert(sizeof(struct vb_iwarp_loan) <= sizeof(((struct vb_handover *)0)->data),
	      "a loan fits in a handover");

enum {
	/* The QP is in RTS, so a responder's reply may go out. Returns a vb_iwarp_exchange. */
	VB_IWARP_STARTED = VB_SERVICE_IWARP,
	/* The process has stopped using the socket, or could not start. */
	VB_IWARP_FINISHED,
};

struct vb_iwarp_exchange {
	struct vb_mpa_bytes request, reply;
};
