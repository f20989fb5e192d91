/* How a request names IP addresses and ports: IBTA volume 1, annex A11. */
#pragma once

#include "cm/mad.h"

/* The header takes this much from the front of a request's private data. */
#define VB_CM_IP_HEADER_BYTES 36

struct vb_cm_ip {
	uint16_t port_space;
	struct vb_addr source, dest; /* of one family */
	uint16_t source_port, dest_port;
};

/* Sets the service ID and the header of a REQ or SIDR_REQ. */
void vb_cm_ip_write(struct vb_cm_msg *request, const struct vb_cm_ip *ip);

/* False if the request is not for an IP service. */
bool vb_cm_ip_read(const struct vb_cm_msg *request, struct vb_cm_ip *ip);
