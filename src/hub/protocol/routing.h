/* Questions to the kernel's routing table. Nothing is sent. Errors are negative errnos. */
#pragma once

#include "hub/protocol/host.h"

/* The address that a socket would send from. `ifindex` is the scope of a link-local `dest`. */
int vb_routing_source(const struct vb_addr *dest, unsigned ifindex, struct vb_addr *source);

/*
 * Whether a route leads to `dest` through the port's interface, from `source` unless that is NULL.
 * True unless vb_host_pins, or if the kernel cannot be asked.
 */
bool vb_routing_reaches(const struct vb_host *host, const struct vb_port *port,
			const struct vb_addr *source, const struct vb_addr *dest);

/* The line that says why not. It takes the destination and the interface. */
#define VB_NO_ROUTE                                                                                \
	"cannot reach %s: Network is unreachable through %s ('ip route' lists the routes)"
