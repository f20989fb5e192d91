#include "nvme/host/ctrl.h"

#include "nvme/host/operations.h"
#include "util/units.h"

#include <errno.h>
#include <stdlib.h>

#define KEEP_ALIVES_PER_TIMEOUT 4

static struct vb_nvme_ctrl *ctrl_of(struct vb_nvme_session *session)
{
	return vb_container_of(session, struct vb_nvme_ctrl, session);
}

int vb_nvme_ctrl_start(struct vb_nvme_ctrl *ctrl)
{
	ctrl->state = VB_NVME_CTRL_ENABLING;
	return vb_nvme_session_open(&ctrl->session);
}

void vb_nvme_ctrl_close(struct vb_nvme_ctrl *ctrl)
{
	vb_nvme_session_close(&ctrl->session);
	if (ctrl->fencing)
		ctrl->fencing->being_fenced = false;
	ctrl->fencing = NULL;
	ctrl->changed |= vb_nvme_ctrl_is_live(ctrl);
	ctrl->state = VB_NVME_CTRL_DOWN;
	ctrl->keep_alive_sent = ctrl->ana_stale = false;
}

void vb_nvme_ctrl_fini(struct vb_nvme_ctrl *ctrl)
{
	vb_nvme_session_fini(&ctrl->session);
	free(ctrl->ana_states);
}

/* Unfinished writes must not land on some other disk. */
static int check_same(struct vb_nvme_ctrl *ctrl)
{
	const struct vb_nvme_info *known = ctrl->info, *now = &ctrl->session.found.info;
	struct vb_nvme_path *path = &ctrl->session.path;

	if (now->max_transfer < known->max_transfer)
		return vb_nvme_path_fail(path, -ESTALE, "it now takes smaller transfers");
	for (uint32_t i = 0; i < known->namespace_count; i++) {
		const struct vb_nvme_namespace *old = &known->namespaces[i];
		const struct vb_nvme_namespace *ns = vb_nvme_info_find(now, old->id);

		if (!ns || ns->block_size != old->block_size ||
		    memcmp(ns->uuid, old->uuid, sizeof(ns->uuid)) != 0 ||
		    memcmp(ns->nguid, old->nguid, sizeof(ns->nguid)) != 0)
			return vb_nvme_path_fail(
				path, -ESTALE, "namespace %u is no longer the same disk", old->id);
	}
	return 0;
}

static int adopt_disks(struct vb_nvme_ctrl *ctrl)
{
	const struct vb_nvme_info *found = &ctrl->session.found.info;
	size_t size = (found->namespace_count + 1) * sizeof(*found->namespaces);
	void *copy = malloc(size);

	if (!copy)
		return vb_nvme_path_fail(&ctrl->session.path, -ENOMEM, "out of memory");
	*ctrl->info = *found;
	ctrl->info->namespaces = memcpy(copy, found->namespaces, size);
	ctrl->info->depth = ctrl->wanted_depth;
	return 0;
}

static int open_io(struct vb_nvme_ctrl *ctrl)
{
	int err = ctrl->info->namespaces ? check_same(ctrl) : adopt_disks(ctrl);

	if (err)
		return err;
	if (!ctrl->ana_states)
		ctrl->ana_states = malloc(ctrl->info->namespace_count + 1);
	if (!ctrl->ana_states)
		return vb_nvme_path_fail(&ctrl->session.path, -ENOMEM, "out of memory");
	memset(ctrl->ana_states, NVME_ANA_STATE_OPTIMIZED, ctrl->info->namespace_count);
	return vb_nvme_session_open_io(&ctrl->session, ctrl->wanted_depth);
}

static uint32_t ana_log_size(const struct vb_nvme_session *session)
{
	uint64_t groups = session->found.ana_group_count;

	return (uint32_t)VB_MIN(sizeof(struct nvme_ana_log) +
					groups * sizeof(struct nvme_ana_group_desc),
				VB_NVME_SESSION_PAGE);
}

/* A group that the log leaves out is worth a try. */
static uint8_t find_ana_state(const struct vb_nvme_session *session, uint32_t group_id)
{
	struct nvme_ana_group_desc group;
	struct nvme_ana_log log;
	uint64_t at = sizeof(log);

	memcpy(&log, session->page, sizeof(log));
	for (unsigned i = 0; i < le16toh(log.ngrps) && at + sizeof(group) <= ana_log_size(session);
	     i++) {
		memcpy(&group, session->page + at, sizeof(group));
		if (le32toh(group.grpid) == group_id && vb_nvme_ana_state_name(group.state & 0xf))
			return group.state & 0xf;
		at += sizeof(group) + (uint64_t)le32toh(group.nnsids) * sizeof(__le32);
	}
	return NVME_ANA_STATE_OPTIMIZED;
}

static int took_ana_log(struct vb_nvme_session *session)
{
	const struct vb_nvme_inventory *found = &session->found;
	struct vb_nvme_ctrl *ctrl = ctrl_of(session);

	for (uint32_t i = 0; i < ctrl->info->namespace_count; i++) {
		const struct vb_nvme_namespace *ns =
			vb_nvme_info_find(&found->info, ctrl->info->namespaces[i].id);

		ctrl->ana_states[i] =
			find_ana_state(session, found->ana_groups[ns - found->namespaces]);
	}
	ctrl->changed = true;
	return 0;
}

static int read_ana_log(struct vb_nvme_session *session)
{
	uint32_t size = ana_log_size(session);
	const struct vb_nvme_command command = {
		.opcode = nvme_admin_get_log_page,
		.nsid = htole32(NVME_NSID_ALL),
		.log = { .id = NVME_LOG_LID_ANA,
			 .flags = NVME_LOG_ANA_LSP_RGO_GROUPS_ONLY,
			 .last_dword_low = htole16((uint16_t)(size / 4 - 1)) },
	};

	ctrl_of(session)->ana_stale = false;
	return vb_nvme_session_call(session, &session->admin, "Get Log Page", command, size,
				    took_ana_log);
}

static int subscribed(struct vb_nvme_session *session)
{
	int err = vb_nvme_session_send_aside(session, nvme_admin_async_event);

	return err ? err : read_ana_log(session);
}

static int subscribe_to_ana(struct vb_nvme_session *session)
{
	const struct vb_nvme_command command = { .opcode = nvme_admin_set_features,
						 .cdw10 = htole32(NVME_FEAT_FID_ASYNC_EVENT),
						 .cdw11 = htole32(NVME_CTRL_OAES_ANA) };

	if (!session->found.ana_group_count)
		return 0;
	return vb_nvme_session_call(session, &session->admin, "Set Features", command, 0,
				    subscribed);
}

static int go_live(struct vb_nvme_ctrl *ctrl, vb_time now)
{
	ctrl->changed = true;
	ctrl->round_trip = VB_NEVER;
	ctrl->answered_at = now;
	return vb_nvme_ctrl_probe(ctrl, now);
}

/* The operation of its state has ended. */
static int enter_next_state(struct vb_nvme_ctrl *ctrl, vb_time now)
{
	switch (++ctrl->state) {
	case VB_NVME_CTRL_IDENTIFYING:
		return vb_nvme_session_identify(&ctrl->session);
	case VB_NVME_CTRL_OPENING_IO:
		return open_io(ctrl);
	case VB_NVME_CTRL_SUBSCRIBING:
		return subscribe_to_ana(&ctrl->session);
	case VB_NVME_CTRL_LIVE:
		return go_live(ctrl, now);
	case VB_NVME_CTRL_DOWN:
	case VB_NVME_CTRL_ENABLING:
		break;
	}
	return 0;
}

int vb_nvme_ctrl_probe(struct vb_nvme_ctrl *ctrl, vb_time now)
{
	if (ctrl->keep_alive_sent)
		return 0;
	ctrl->keep_alive_sent = true;
	ctrl->keep_alive_sent_at = now;
	return vb_nvme_session_send_aside(&ctrl->session, nvme_admin_keep_alive);
}

/* When the next is due, or the answer to the last is overdue. */
static vb_time keep_alive_deadline(const struct vb_nvme_ctrl *ctrl)
{
	vb_time timeout = ctrl->session.keep_alive_ms * VB_MS;

	return ctrl->keep_alive_sent_at +
	       (ctrl->keep_alive_sent ? timeout : timeout / KEEP_ALIVES_PER_TIMEOUT);
}

static int keep_alive(struct vb_nvme_ctrl *ctrl, vb_time now)
{
	struct vb_nvme_session *session = &ctrl->session;

	if (session->keep_alive_answered) {
		session->keep_alive_answered = ctrl->keep_alive_sent = false;
		ctrl->answered_at = now;
		ctrl->round_trip = VB_MIN(ctrl->round_trip, now - ctrl->keep_alive_sent_at);
	}
	if (now < keep_alive_deadline(ctrl))
		return 0;
	if (!ctrl->keep_alive_sent)
		return vb_nvme_ctrl_probe(ctrl, now);
	return vb_nvme_path_fail(&session->path, -ETIMEDOUT, "it answered no Keep Alive in %s",
				 vb_format_duration(session->keep_alive_ms * VB_MS).text);
}

static int follow_ana(struct vb_nvme_ctrl *ctrl)
{
	struct vb_nvme_session *session = &ctrl->session;

	if (vb_nvme_session_is_busy(session))
		return 0;
	if (!session->event_came)
		return ctrl->ana_stale ? read_ana_log(session) : 0;
	session->event_came = false;
	return subscribed(session);
}

int vb_nvme_ctrl_advance(struct vb_nvme_ctrl *ctrl, vb_time now)
{
	int err = vb_nvme_session_advance(&ctrl->session);

	while (!err && !vb_nvme_ctrl_is_live(ctrl) && !vb_nvme_session_is_busy(&ctrl->session))
		err = enter_next_state(ctrl, now);
	if (err || !vb_nvme_ctrl_is_live(ctrl))
		return err;
	err = keep_alive(ctrl, now);
	return err ? err : follow_ana(ctrl);
}

/* If it is refused, only time can end the doubt. */
static int fenced(struct vb_nvme_session *session)
{
	struct vb_nvme_ctrl *ctrl = ctrl_of(session);

	ctrl->fencing->pending = session->status != NVME_SC_SUCCESS;
	ctrl->fencing->can_fence = ctrl->fencing->being_fenced = false;
	ctrl->fencing = NULL;
	ctrl->changed = true;
	return 0;
}

int vb_nvme_ctrl_fence(struct vb_nvme_ctrl *ctrl, struct vb_nvme_doubt *doubt)
{
	const struct vb_nvme_command command = { .opcode = VB_NVME_ADMIN_FENCE,
						 .fence.instance = htole64(doubt->instance) };
	struct vb_nvme_session *session = &ctrl->session;
	int err = vb_nvme_session_call(session, &session->admin, NULL, command, 0, fenced);

	ctrl->fencing = doubt;
	doubt->being_fenced = true;
	/* It takes as long as the disk does. Keep Alive watches over the path. */
	session->deadline = VB_NEVER;
	return err;
}

vb_time vb_nvme_ctrl_deadline(const struct vb_nvme_ctrl *ctrl)
{
	if (ctrl->state == VB_NVME_CTRL_DOWN)
		return ctrl->retry_at;
	return VB_MIN(ctrl->session.deadline,
		      vb_nvme_ctrl_is_live(ctrl) ? keep_alive_deadline(ctrl) : VB_NEVER);
}
