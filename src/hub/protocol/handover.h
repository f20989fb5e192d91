/* A connection that the hub has set up over a socket, on its way to the process that has its QP. */
#pragma once

#include "util/base.h"

struct vb_handover {
	uint32_t qpn;
	alignas(8) uint8_t data[64]; /* the backend's: what was negotiated */
};
