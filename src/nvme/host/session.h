/*
 * The host's association with one controller: connecting, enabling, and admin commands one at a
 * time. Errors are negative errnos with their words in `path.error`, unless a function says else.
 */
#pragma once

#include "nvme/host/link.h"

#include <verbena/nvme.h>

struct vb_nvme_session {
	struct vb_nvme_path path;
	struct vb_nvme_link admin, io;
	uint8_t *page; /* NVME_IDENTIFY_DATA_SIZE bytes for admin data, after the caller's buffer */
	struct nvmf_connect_data identity;
	uint32_t keep_alive_ms;
	uint32_t max_depth;
	uint16_t status; /* of the last command */
};

/* Checks the options, and maps `buffer_size` bytes. It reports its errors. */
int vb_nvme_session_init(struct vb_nvme_session *session, const struct vb_nvme_options *options,
			 const char *nqn, size_t buffer_size);
void vb_nvme_session_fini(struct vb_nvme_session *session);

/* Connects the admin queue, and enables the controller. */
int vb_nvme_session_open(struct vb_nvme_session *session);
int vb_nvme_session_open_io(struct vb_nvme_session *session, uint32_t depth);

/* Drops both queues. The session may be opened again. */
void vb_nvme_session_close(struct vb_nvme_session *session);

/* Tells the controller that the host is leaving, and waits until its caches are safe. */
int vb_nvme_session_shut_down(struct vb_nvme_session *session);

/*
 * Runs an admin command whose data is the first `length` bytes of `page`. A bad status is
 * -EREMOTEIO, and `name` is for its message. `result` may be NULL.
 */
int vb_nvme_session_call(struct vb_nvme_session *session, const char *name,
			 struct vb_nvme_command command, uint32_t length, uint64_t *result);

/* Prints `path.error` after `doing` and the target's address. Returns `err`. */
int vb_nvme_session_report(const struct vb_nvme_session *session, int err, const char *doing);

/* Fills in all of `info` but `depth` and `reconnects`. The caller frees its namespaces. */
int vb_nvme_session_identify(struct vb_nvme_session *session, struct vb_nvme_info *info);

/* Asks discovery for the one subsystem at the options' address. It reports its errors. */
int vb_nvme_find_subsystem(const struct vb_nvme_options *options, char nqn[NVME_NQN_LENGTH]);
