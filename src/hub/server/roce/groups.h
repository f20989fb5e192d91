/* The sockets on port 4791 of each address: the hub's own, and one for each process slot. */
#pragma once

#include "hub/server/hub.h"

/* Closing one socket would renumber the others, so all stay open until the hub stops. */
struct vb_socket_group {
	struct vb_list link;
	struct vb_addr addr;
	struct vb_watch watch; /* the first socket */
	uint32_t count;
	int fds[VB_SLOTS];
};

/* Opens the first socket. A failure is explained to `client`, unless that is NULL. */
int vb_group_open(struct vb_socket_group **group, const struct vb_addr *addr, unsigned ifindex,
		  struct vb_client *client);
void vb_group_close(struct vb_socket_group *group);

/* Returns the socket for `slot`, emptied and still the group's, or a negative errno. */
int vb_group_socket(struct vb_socket_group *group, uint32_t slot, unsigned ifindex);
