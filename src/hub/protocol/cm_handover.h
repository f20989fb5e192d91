/* How a connection that the hub has set up over a socket reaches the process that has its QP. */
#pragma once

#include "util/base.h"

struct vb_handover {
	uint32_t qpn;
	alignas(8) uint8_t data[64]; /* the backend's: what was negotiated */
};

/*
 * Runs in the program's thread with no lock held, before the call or the event that brought the
 * socket returns to the program. It owns `fd` whatever happens. A negative errno fails that call,
 * or turns that event into RDMA_CM_EVENT_CONNECT_ERROR.
 */
int vb_stream_take_over(const struct vb_handover *handover, int fd);
