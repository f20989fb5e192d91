/*
 * How other commands reach a running `verbena nvme serve`: a socket in the runtime directory, on
 * which it answers one JSON request with its status. A request has a "command":
 *
 *   status
 *   refresh   look at the fabric's faults now
 *   ana       if it listens on "address", give "namespace" (0 for all) that "state" there
 */
#pragma once

#include "cli/output.h"
#include "util/loop.h"

struct vb_nvme_control {
	struct vb_watch watch; /* its descriptor is -1 if it could not be opened */
	int dir_fd;
	char name[48];
	/* Returns a new object. It runs on the loop. */
	json_object *(*answer)(struct vb_nvme_control *control, json_object *request);
};

/* With `answer` set, and the loop's lock held. A target can do without, so this only warns. */
void vb_nvme_control_open(struct vb_nvme_control *control, const char *dir, struct vb_loop *loop);
void vb_nvme_control_close(struct vb_nvme_control *control);

/* A new request. */
json_object *vb_nvme_control_request(const char *command);

/*
 * Sends the request, which it frees, to each target of `dir`. Returns a new array of their
 * answers. One that takes longer than `patience` is left out, with a warning.
 */
json_object *vb_nvme_control_ask_all(const char *dir, json_object *request, vb_time patience);
