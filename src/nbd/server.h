/* An NBD server for one export. One thread serves every client, and drives the NVMe host. */
#pragma once

#include "nbd/export.h"

/*
 * Accepts clients on the non-blocking `listener`, each with up to `depth` requests in flight, until
 * `stop_fd` is readable or the host fails. Returns 0, or a negative errno after a message.
 *
 * Requests may be left unfinished and unanswered: afterwards the host can only be disconnected.
 */
int vb_nbd_serve(struct vb_nbd_export *export, int listener, uint32_t depth, int stop_fd);
