/* The operations of a session. Each function begins one, as session.h describes. */
#pragma once

#include "nvme/host/session.h"

/* Connects the admin queue, and enables the controller. */
int vb_nvme_session_open(struct vb_nvme_session *session);
int vb_nvme_session_open_io(struct vb_nvme_session *session, uint32_t depth);

/* Tells the controller that the host is leaving. It ends when the controller's caches are safe. */
int vb_nvme_session_shut_down(struct vb_nvme_session *session);

/* Fills in `found`. */
int vb_nvme_session_identify(struct vb_nvme_session *session);
