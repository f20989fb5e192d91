/* The hub's service that shares UDP port 4791 among the processes on an address. */
#pragma once

#include "hub/protocol/client.h"

enum {
	/* Request: vb_roce_socket_loan. Reply: the socket that gets the packets for the caller's
	 * slot.
	 */
	VB_ROCE_LEND = VB_SERVICE_ROCE,
};

struct vb_roce_socket_loan {
	struct vb_addr addr; /* one of the port's GIDs */
	bool optional;	     /* a failure needs no explanation */
};

/* Returns a socket that the caller owns, or a negative errno that has been explained. */
int vb_roce_borrow_socket(struct vb_hub_client *client, const struct vb_addr *addr, bool optional);

/*
 * Whether a process with this configuration may send from `local` to `remote`. If not, it returns
 * a positive errno and writes the cause and the mend to `reason`.
 */
int vb_roce_check_route(const struct vb_config *config, const struct vb_addr *local,
			const struct vb_addr *remote, char *reason, size_t size);
