#include "nvme/host/multipath.h"

#include "nvme/host/operations.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>

/* Between attempts to connect: while I/O waits for one, and while it goes by another path. */
#define FIRST_PAUSE (2 * VB_MS)
#define LONGEST_PAUSE (250 * VB_MS)
#define BACKGROUND_PAUSE (250 * VB_MS)
/* How long the first path that is live waits for the others, at the start. */
#define STRAGGLER_TIME (500 * VB_MS)

/*
 * A port that goes down at the far end tells nobody. So once a busy path has been silent for a
 * moment, every path gets a Keep Alive, and if another answers while it does not, it is dead. A
 * slow disk or a stalled target passes this test, and a wrong verdict costs only a reconnection,
 * except that writes must then wait for a controller which cannot be fenced.
 */
#define SILENCE (2 * VB_MS)
#define GRACE (2500 * VB_US)
#define GRACE_WITHOUT_FENCE (500 * VB_MS)
#define GRACE_ROUND_TRIPS 4

static struct vb_nvme_ctrl *end_of(struct vb_nvme_multipath *multipath)
{
	return multipath->ctrls + multipath->count;
}

bool vb_nvme_multipath_is_connected(const struct vb_nvme_multipath *multipath)
{
	for (unsigned i = 0; i < multipath->count; i++) {
		if (vb_nvme_ctrl_is_live(&multipath->ctrls[i]))
			return true;
	}
	return false;
}

/* A namespace stays on its path unless another is better. */
static void choose_routes(struct vb_nvme_multipath *multipath)
{
	struct vb_nvme_info *info = &multipath->info;
	const struct vb_nvme_ctrl *first;
	bool moved = false;

	for (uint32_t i = 0; i < info->namespace_count; i++) {
		for (unsigned path = 0; path < multipath->count; path++) {
			if (vb_nvme_ctrl_rank(&multipath->ctrls[path], i) <=
			    vb_nvme_ctrl_rank(&multipath->ctrls[multipath->routes[i]], i))
				continue;
			multipath->routes[i] = (uint8_t)path;
			moved = true;
		}
	}
	info->failovers += moved && multipath->established;
	first = &multipath->ctrls[multipath->routes[0]];
	if (vb_nvme_ctrl_is_live(first)) {
		info->controller_id = first->session.found.info.controller_id;
		info->capsule_data = first->session.found.info.capsule_data;
	}
}

static void take_changes(struct vb_nvme_multipath *multipath)
{
	bool changed = false;

	multipath->in_doubt = false;
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		changed |= ctrl->changed;
		ctrl->changed = false;
		multipath->in_doubt |= ctrl->doubt.pending;
	}
	if (changed && multipath->established)
		choose_routes(multipath);
	multipath->changed |= changed;
}

void vb_nvme_multipath_avoid(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *ctrl,
			     size_t index)
{
	if (!ctrl->session.found.ana_group_count)
		return;
	ctrl->ana_states[index] = NVME_ANA_STATE_CHANGE;
	ctrl->ana_stale = ctrl->changed = true;
	take_changes(multipath);
}

static void note_doubt(struct vb_nvme_ctrl *ctrl, vb_time now)
{
	vb_time timeout = ctrl->session.keep_alive_ms * VB_MS;

	/* No write is sent while there is a doubt, so none is replaced here. */
	if (ctrl->writes_in_flight)
		ctrl->doubt = (struct vb_nvme_doubt){ .pending = true,
						      .can_fence = ctrl->session.found.can_fence,
						      .instance = ctrl->session.found.instance,
						      .expires_at = now + timeout + timeout / 4 };
	ctrl->abandoned = ctrl->in_flight != 0;
	ctrl->in_flight = ctrl->writes_in_flight = 0;
}

static void schedule_retry(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *ctrl,
			   bool was_live, vb_time now)
{
	ctrl->retry_pause = was_live ? FIRST_PAUSE : VB_MIN(2 * ctrl->retry_pause, LONGEST_PAUSE);
	if (vb_nvme_multipath_is_connected(multipath))
		ctrl->retry_pause = BACKGROUND_PAUSE;
	ctrl->retry_at = now + ctrl->retry_pause;
	if (!multipath->established || multipath->reconnect_time < 0 || ctrl->error == -ESTALE)
		ctrl->retry_at = VB_NEVER;
}

static bool has_hope(struct vb_nvme_multipath *multipath)
{
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		if (ctrl->state != VB_NVME_CTRL_DOWN || ctrl->retry_at != VB_NEVER)
			return true;
	}
	return false;
}

static void lose_last(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *ctrl, bool was_live,
		      vb_time now)
{
	if (!has_hope(multipath) || (multipath->give_up_at && now >= multipath->give_up_at)) {
		multipath->failure = vb_nvme_session_report(&ctrl->session, ctrl->error,
							    multipath->reconnect_time < 0
								    ? "lost the connection to"
								    : "gave up reconnecting to");
		multipath->changed = true;
	} else if (was_live && !multipath->give_up_at) {
		vb_nvme_session_report(&ctrl->session, 0, "reconnecting to");
		multipath->give_up_at = now + multipath->reconnect_time;
	}
}

VB_COLD void vb_nvme_multipath_lose(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *ctrl,
				    int err)
{
	bool was_live = vb_nvme_ctrl_is_live(ctrl);
	vb_time now;

	vb_nvme_ctrl_close(ctrl);
	now = vb_now();
	ctrl->error = err;
	if (was_live)
		note_doubt(ctrl, now);
	schedule_retry(multipath, ctrl, was_live, now);
	take_changes(multipath);
	if (!multipath->established || multipath->failure)
		return;
	if (!vb_nvme_multipath_is_connected(multipath))
		lose_last(multipath, ctrl, was_live, now);
	else if (was_live || err == -ESTALE)
		vb_nvme_session_report(&ctrl->session, 0, "going on without the path to");
}

static void welcome(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *ctrl)
{
	multipath->info.depth = VB_MIN(multipath->info.depth, ctrl->session.depth);
	multipath->info.reconnects += ctrl->was_live;
	if (multipath->established && ctrl->error && multipath->count > 1)
		vb_warn("the path to %s is up", ctrl->session.path.target.text);
	ctrl->was_live = true;
	ctrl->error = 0;
	ctrl->suspected_at = 0;
}

static void advance(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *ctrl, vb_time now)
{
	bool was_live = vb_nvme_ctrl_is_live(ctrl);
	int err = 0;

	if (ctrl->state != VB_NVME_CTRL_DOWN)
		err = vb_nvme_ctrl_advance(ctrl, now);
	else if (now >= ctrl->retry_at && !ctrl->abandoned)
		err = vb_nvme_ctrl_start(ctrl);
	if (err)
		vb_nvme_multipath_lose(multipath, ctrl, err);
	else if (!was_live && vb_nvme_ctrl_is_live(ctrl))
		welcome(multipath, ctrl);
}

/* Returns when to look again. */
static vb_time settle_doubt(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *lost,
			    vb_time now)
{
	struct vb_nvme_doubt *doubt = &lost->doubt;

	if (!doubt->pending || doubt->being_fenced)
		return VB_NEVER;
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		int err;

		if (!doubt->can_fence || !vb_nvme_ctrl_is_live(ctrl) ||
		    !ctrl->session.found.can_fence)
			continue;
		err = vb_nvme_session_is_busy(&ctrl->session) ? 0 : vb_nvme_ctrl_fence(ctrl, doubt);
		if (err)
			vb_nvme_multipath_lose(multipath, ctrl, err);
		return err ? now : VB_NEVER;
	}
	if (!vb_nvme_multipath_is_connected(multipath))
		return VB_NEVER;
	if (now < doubt->expires_at)
		return doubt->expires_at;
	doubt->pending = false;
	lost->changed = true;
	return VB_NEVER;
}

static bool could_take_over(const struct vb_nvme_multipath *multipath,
			    const struct vb_nvme_ctrl *ctrl, const struct vb_nvme_ctrl *from)
{
	for (uint32_t i = 0; ctrl != from && i < multipath->info.namespace_count; i++) {
		if (vb_nvme_ctrl_rank(ctrl, i))
			return true;
	}
	return false;
}

/* The suspect's own goes first, so that a target which is merely slow answers that first. */
static void suspect(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *silent, vb_time now)
{
	int err = vb_nvme_ctrl_probe(silent, now);

	silent->suspected_at = now;
	if (err)
		vb_nvme_multipath_lose(multipath, silent, err);
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		if (vb_nvme_ctrl_is_live(ctrl) && (err = vb_nvme_ctrl_probe(ctrl, now)))
			vb_nvme_multipath_lose(multipath, ctrl, err);
	}
}

static vb_time grace_of(const struct vb_nvme_ctrl *ctrl)
{
	vb_time least = ctrl->session.found.can_fence ? GRACE : GRACE_WITHOUT_FENCE;

	return ctrl->round_trip == VB_NEVER ? GRACE_WITHOUT_FENCE
					    : VB_MAX(least, GRACE_ROUND_TRIPS * ctrl->round_trip);
}

/* Returns when to look again. */
static vb_time watch_silence(struct vb_nvme_multipath *multipath, struct vb_nvme_ctrl *busy,
			     vb_time now)
{
	vb_time heard_at = VB_MAX(busy->progress_at, busy->answered_at), due = VB_NEVER;
	bool suspected = busy->suspected_at > heard_at;

	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		if (!busy->in_flight || !could_take_over(multipath, ctrl, busy))
			continue;
		/* The longer a command takes, the more seldom its path is tested. */
		if (!suspected)
			due = heard_at + VB_MAX(SILENCE, (heard_at - busy->progress_at) / 4);
		else if (ctrl->answered_at > busy->suspected_at)
			due = VB_MIN(due, ctrl->answered_at + grace_of(busy));
	}
	if (now < due)
		return due;
	if (suspected)
		vb_nvme_multipath_lose(multipath, busy,
				       vb_nvme_path_fail(&busy->session.path, -ETIMEDOUT,
							 "it is silent, while another answers"));
	else
		suspect(multipath, busy, now);
	return VB_NEVER;
}

/* Returns when to step again. */
static vb_time step(struct vb_nvme_multipath *multipath)
{
	vb_time now = vb_now(), next = VB_NEVER, due;

	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++)
		advance(multipath, ctrl, now);
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		due = watch_silence(multipath, ctrl, now);
		next = VB_MIN(next, due);
	}
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		due = settle_doubt(multipath, ctrl, now);
		next = VB_MIN(next, due);
	}
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		due = vb_nvme_ctrl_deadline(ctrl);
		next = VB_MIN(next, due);
	}
	take_changes(multipath);
	return next;
}

int vb_nvme_multipath_tend(struct vb_nvme_multipath *multipath, vb_time deadline, int wake_fd)
{
	struct pollfd fds[VB_NVME_MAX_PATHS * VB_NVME_SESSION_FDS + 1];
	size_t count = (size_t)multipath->count * VB_NVME_SESSION_FDS;
	vb_time next = step(multipath);
	bool any = false;
	int ready;

	if (multipath->changed)
		return 0;
	for (unsigned i = 0; i < multipath->count; i++)
		vb_nvme_session_fds(&multipath->ctrls[i].session, &fds[i * VB_NVME_SESSION_FDS]);
	fds[count] = (struct pollfd){ .fd = wake_fd, .events = POLLIN };
	ready = vb_nvme_poll_until(fds, count + 1, VB_MIN(deadline, next));
	if (ready < 0)
		return errno == EINTR ? -EINTR : 0;
	for (unsigned i = 0; i < multipath->count; i++) {
		struct vb_nvme_ctrl *ctrl = &multipath->ctrls[i];
		int err = vb_nvme_session_wake(&ctrl->session, &fds[i * VB_NVME_SESSION_FDS]);

		if (err)
			vb_nvme_multipath_lose(multipath, ctrl, err);
		any |= err || fds[i * VB_NVME_SESSION_FDS].revents || !vb_nvme_ctrl_is_live(ctrl);
	}
	if (any)
		step(multipath);
	return fds[count].revents != 0;
}

static bool is_settled(struct vb_nvme_multipath *multipath)
{
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		if (!vb_nvme_ctrl_is_live(ctrl) && !ctrl->error)
			return false;
	}
	return true;
}

int vb_nvme_multipath_connect(struct vb_nvme_multipath *multipath)
{
	vb_time deadline = VB_NEVER;

	while (!is_settled(multipath)) {
		if (!vb_nvme_multipath_is_connected(multipath))
			deadline = VB_NEVER;
		else if (deadline == VB_NEVER)
			deadline = vb_now() + STRAGGLER_TIME;
		else if (vb_now() >= deadline)
			break;
		multipath->changed = false;
		vb_nvme_multipath_tend(multipath, deadline, -1);
	}
	if (vb_nvme_multipath_is_connected(multipath))
		return 0;
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++)
		multipath->failure =
			vb_nvme_session_report(&ctrl->session, ctrl->error, "cannot connect to");
	return multipath->failure;
}

int vb_nvme_multipath_establish(struct vb_nvme_multipath *multipath)
{
	multipath->routes = calloc(multipath->info.namespace_count + 1, sizeof(*multipath->routes));
	if (!multipath->routes)
		return vb_fail(ENOMEM, "cannot make an NVMe host");
	choose_routes(multipath);
	multipath->established = true;
	multipath->info.path_count = multipath->count;
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++) {
		if (!ctrl->error)
			continue;
		vb_nvme_session_report(&ctrl->session, 0, "going on without the path to");
		schedule_retry(multipath, ctrl, false, vb_now());
	}
	return 0;
}

/* One that is silent must not hold up the end, once another has made the disks safe. */
static void shut_down(struct vb_nvme_multipath *multipath)
{
	unsigned first = multipath->routes ? multipath->routes[0] : 0;
	bool safe = false;

	for (unsigned i = 0; i < multipath->count; i++) {
		struct vb_nvme_ctrl *ctrl = &multipath->ctrls[(first + i) % multipath->count];
		struct vb_nvme_session *session = &ctrl->session;

		if (!vb_nvme_ctrl_is_live(ctrl))
			continue;
		if (safe)
			session->answer_time = STRAGGLER_TIME;
		if (ctrl->fencing || vb_nvme_session_finish(session, 0))
			continue;
		safe |= vb_nvme_session_finish(session, vb_nvme_session_shut_down(session)) == 0;
	}
}

void vb_nvme_multipath_fini(struct vb_nvme_multipath *multipath)
{
	if (!multipath->failure)
		shut_down(multipath);
	for (struct vb_nvme_ctrl *ctrl = multipath->ctrls; ctrl < end_of(multipath); ctrl++)
		vb_nvme_ctrl_fini(ctrl);
	free((void *)multipath->info.namespaces);
	free(multipath->routes);
}
