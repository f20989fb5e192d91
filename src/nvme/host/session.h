/*
 * The host's association with one controller, and its admin commands.
 *
 * Nothing here blocks unless it says so, since I/O goes on over other paths meanwhile. A session
 * runs one operation at a time: a chain of steps, each of which waits for one thing and names the
 * next. Errors are negative errnos with their words in `path.error`, unless a function says else.
 */
#pragma once

#include "nvme/host/link.h"

#include <verbena/nvme.h>

/* For admin data. It holds the ANA log of 511 groups. */
#define VB_NVME_SESSION_PAGE 16384
#define VB_NVME_SESSION_FDS 4
#define VB_NVME_ANSWER_TIME (10 * VB_SECOND)

struct vb_nvme_session;
typedef int vb_nvme_session_step(struct vb_nvme_session *session);

enum vb_nvme_awaited {
	VB_NVME_AWAIT_LINK,
	VB_NVME_AWAIT_ANSWER,
	VB_NVME_AWAIT_NOTHING,
	VB_NVME_AWAIT_DEADLINE,
};

/* What Identify has found. The session frees the arrays, unless somebody has taken them. */
struct vb_nvme_inventory {
	struct vb_nvme_info info;	      /* but for what counts paths, depth and events */
	struct vb_nvme_namespace *namespaces; /* which `info` points to */
	uint32_t *ana_groups;		      /* of each of them */
	uint32_t listed, next;		      /* while Identify goes through them */
	uint32_t ana_group_count;	      /* 0 without ANA */
	bool has_other_ports, can_fence;
	uint64_t instance;
};

struct vb_nvme_session {
	struct vb_nvme_path path;
	struct vb_nvme_link admin, io;
	uint8_t *page;
	struct nvmf_connect_data identity;
	uint32_t keep_alive_ms;
	vb_time answer_time;
	uint32_t max_depth, depth; /* of the I/O queue */
	struct vb_nvme_inventory found;

	vb_nvme_session_step *next; /* NULL between operations */
	enum vb_nvme_awaited awaited;
	struct vb_nvme_link *awaited_link;
	vb_time deadline;
	const char *call_name;
	uint16_t status; /* of the last command */
	uint64_t result;
	uint32_t wanted_csts; /* while the controller changes state, */
	vb_time stuck_at;     /* and until when it may */

	/* Two commands run beside the operations. Whoever sends them clears these. */
	bool keep_alive_answered, event_came;
};

/*
 * `memory` outlives the session, is open to the target, and has the session's page at `page_at`.
 * This checks the options, and reports its errors.
 */
int vb_nvme_session_init(struct vb_nvme_session *session, const struct vb_nvme_options *options,
			 const char *nqn, const struct vb_nvme_endpoint *target,
			 const struct vb_nvme_region *memory, size_t page_at);

/* Drops both queues and the operation. The session may be opened again. */
void vb_nvme_session_close(struct vb_nvme_session *session);
void vb_nvme_session_fini(struct vb_nvme_session *session);
void vb_nvme_inventory_clear(struct vb_nvme_inventory *inventory);

/* Prints `path.error` after `doing` and the target's address. Returns `err`. */
int vb_nvme_session_report(const struct vb_nvme_session *session, int err, const char *doing);

/*
 * These begin an operation, or its next step. `next` may be NULL.
 *
 * A command's data is the first `length` bytes of `page`. A bad status is -EREMOTEIO, with `name`
 * in its message; if `name` is NULL, the status is left for the next step to judge.
 */
int vb_nvme_session_call(struct vb_nvme_session *session, struct vb_nvme_link *link,
			 const char *name, struct vb_nvme_command command, uint32_t length,
			 vb_nvme_session_step *next);
int vb_nvme_session_dial(struct vb_nvme_session *session, struct vb_nvme_link *link,
			 struct vb_nvme_cm_request request, vb_nvme_session_step *next);
int vb_nvme_session_pause(struct vb_nvme_session *session, vb_time duration,
			  vb_nvme_session_step *next);

/* For nvme_admin_keep_alive and nvme_admin_async_event. */
int vb_nvme_session_send_aside(struct vb_nvme_session *session, uint8_t opcode);

/* Takes in what has come, and runs the steps that can run. */
int vb_nvme_session_advance(struct vb_nvme_session *session);

static inline bool vb_nvme_session_is_busy(const struct vb_nvme_session *session)
{
	return session->next;
}

/* After advancing: sleep on these until `deadline`, and hand them back with their results. */
void vb_nvme_session_fds(const struct vb_nvme_session *session,
			 struct pollfd fds[VB_NVME_SESSION_FDS]);
int vb_nvme_session_wake(struct vb_nvme_session *session,
			 const struct pollfd fds[VB_NVME_SESSION_FDS]);

/* Blocks until the operation ends. `begun` is what beginning it returned. */
int vb_nvme_session_finish(struct vb_nvme_session *session, int begun);
