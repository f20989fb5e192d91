/* One connection: it reads many requests, and writes many replies, in a system call. */
#pragma once

#include "nbd/export.h"

struct vb_nbd_client {
	struct vb_list link;
	int fd;
	struct vb_nbd_export *export;
	uint32_t depth;
	/* The server sets these from the socket's events. The client clears the first two. */
	bool readable, writable, hung_up;
	bool ended;  /* no more requests are taken */
	bool broken; /* nor can any reply be sent */

	struct vb_nbd_handshake handshake;
	struct vb_nbd_request *receiving; /* a write whose data has not all come */
	uint32_t received;
	struct vb_list requests, replies;
	size_t sent; /* of the first reply, or of the handshake's output */
	uint32_t request_count, pooled_count;
	size_t heap_bytes;

	size_t input_start, input_end;
	uint8_t input[];
};

/* It takes the non-blocking socket, unless it returns NULL for want of memory. */
struct vb_nbd_client *vb_nbd_client_create(int fd, struct vb_nbd_export *export, uint32_t depth);

/* Both return whether they did anything. */
bool vb_nbd_client_receive(struct vb_nbd_client *client);
bool vb_nbd_client_send(struct vb_nbd_client *client);

/* Whether it has ended, and the export has none of its requests. */
bool vb_nbd_client_is_over(const struct vb_nbd_client *client);

/* Frees its requests too: unless it is over, the export cannot be used again. */
void vb_nbd_client_destroy(struct vb_nbd_client *client);
