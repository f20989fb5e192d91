/* The place in a send path where an emulated fabric takes over. All under the loop's lock. */
#pragma once

#include "roce/packet.h"
#include "util/clock.h"

struct vb_outlet;

struct vb_tap {
	/*
	 * Gets each outgoing packet in place of the socket. The bytes last until it returns. What
	 * it does not give to vb_outlet_emit, at once or later, is lost.
	 */
	void (*intercept)(struct vb_tap *tap, struct vb_outlet *outlet,
			  const struct vb_packet *packet);
};

/*
 * Sends a copy of a packet past the tap. Its traffic class and its bytes may have been changed:
 * a wrong ICRC stays wrong. Outside `intercept`, follow the last one with vb_outlet_flush.
 */
void vb_outlet_emit(struct vb_outlet *outlet, const struct vb_packet *packet);
void vb_outlet_flush(struct vb_outlet *outlet);
