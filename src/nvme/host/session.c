#include "nvme/host/session.h"

#include "util/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_KEEP_ALIVE_MS 10000
/* Commands that run beside the operations have their opcodes for identifiers. */
#define CALL_ID 0x7fff

int vb_nvme_session_init(struct vb_nvme_session *session, const struct vb_nvme_options *options,
			 const char *nqn, const struct vb_nvme_endpoint *target,
			 const struct vb_nvme_region *memory, size_t page_at)
{
	struct nvmf_connect_data *identity = &session->identity;
	int err = vb_nvme_nqn_check(nqn, "subsystem name");

	*session = (struct vb_nvme_session){
		.path = { .target = *target, .memory = vb_nvme_region_borrow(memory) },
		.page = memory->base + page_at,
		.keep_alive_ms =
			options->keep_alive_ms ? options->keep_alive_ms : DEFAULT_KEEP_ALIVE_MS,
		.answer_time = VB_NVME_ANSWER_TIME,
		.deadline = VB_NEVER,
	};
	if (!err && options->host_nqn)
		err = vb_nvme_nqn_check(options->host_nqn, "host name");
	if (err)
		return err;
	snprintf(identity->subsysnqn, sizeof(identity->subsysnqn), "%s", nqn);
	if (options->host_nqn)
		snprintf(identity->hostnqn, sizeof(identity->hostnqn), "%s", options->host_nqn);
	else
		vb_nvme_default_host_nqn(identity->hostnqn);
	memcpy(identity->hostid, vb_nvme_uuid_derive("host id", identity->hostnqn, "").bytes,
	       sizeof(identity->hostid));
	return 0;
}

void vb_nvme_session_close(struct vb_nvme_session *session)
{
	vb_nvme_link_close(&session->io);
	vb_nvme_link_close(&session->admin);
	session->next = NULL;
	session->deadline = VB_NEVER;
	session->keep_alive_answered = session->event_came = false;
}

void vb_nvme_inventory_clear(struct vb_nvme_inventory *inventory)
{
	free(inventory->namespaces);
	free(inventory->ana_groups);
	memset(inventory, 0, sizeof(*inventory));
}

void vb_nvme_session_fini(struct vb_nvme_session *session)
{
	vb_nvme_session_close(session);
	vb_nvme_path_release(&session->path);
	vb_nvme_inventory_clear(&session->found);
}

int vb_nvme_session_report(const struct vb_nvme_session *session, int err, const char *doing)
{
	vb_warn("%s %s: %s", doing, session->path.target.text, session->path.error);
	return err;
}

static int end_operation(struct vb_nvme_session *session VB_UNUSED)
{
	return 0;
}

static void await(struct vb_nvme_session *session, enum vb_nvme_awaited what,
		  struct vb_nvme_link *link, vb_nvme_session_step *next)
{
	session->awaited = what;
	session->awaited_link = link;
	session->deadline = vb_now() + session->answer_time;
	session->next = next ? next : end_operation;
}

static int send_command(struct vb_nvme_session *session, struct vb_nvme_link *link,
			struct vb_nvme_command *command, uint32_t length)
{
	if (!vb_nvme_link_can_send(link))
		return vb_nvme_path_fail(link->path, -ETIMEDOUT, "the target acknowledges nothing");
	command->flags = VB_NVME_FLAGS_SGL;
	command->sgl = vb_nvme_link_sgl(link, session->page, length);
	vb_nvme_link_send(link, command, NULL, 0);
	return vb_nvme_link_post(link);
}

int vb_nvme_session_call(struct vb_nvme_session *session, struct vb_nvme_link *link,
			 const char *name, struct vb_nvme_command command, uint32_t length,
			 vb_nvme_session_step *next)
{
	command.id = htole16(CALL_ID);
	session->call_name = name;
	await(session, VB_NVME_AWAIT_ANSWER, link, next);
	return send_command(session, link, &command, length);
}

int vb_nvme_session_dial(struct vb_nvme_session *session, struct vb_nvme_link *link,
			 struct vb_nvme_cm_request request, vb_nvme_session_step *next)
{
	await(session, VB_NVME_AWAIT_LINK, link, next);
	return vb_nvme_link_start(link, &session->path, &request);
}

int vb_nvme_session_pause(struct vb_nvme_session *session, vb_time duration,
			  vb_nvme_session_step *next)
{
	await(session, VB_NVME_AWAIT_DEADLINE, NULL, next);
	session->deadline = vb_now() + duration;
	return 0;
}

int vb_nvme_session_send_aside(struct vb_nvme_session *session, uint8_t opcode)
{
	struct vb_nvme_command command = { .opcode = opcode, .id = htole16(opcode) };

	return send_command(session, &session->admin, &command, 0);
}

static int take_completion(struct vb_nvme_session *session,
			   const struct vb_nvme_completion *completion)
{
	uint16_t id = le16toh(completion->id), status = vb_nvme_completion_status(completion);

	session->keep_alive_answered |= id == nvme_admin_keep_alive;
	session->event_came |= id == nvme_admin_async_event && !status;
	if (id != CALL_ID || !session->next || session->awaited != VB_NVME_AWAIT_ANSWER)
		return 0;
	session->awaited = VB_NVME_AWAIT_NOTHING;
	session->status = status;
	session->result = le64toh(completion->result);
	if (!status || !session->call_name)
		return 0;
	return vb_nvme_path_fail(&session->path, -EREMOTEIO, "%s failed: %s (status 0x%x)",
				 session->call_name, vb_nvme_status_text(status), status);
}

/* Leaves the link armed. */
static int drain(struct vb_nvme_session *session, struct vb_nvme_link *link)
{
	struct vb_nvme_completion completion;
	int result = link->state == VB_NVME_LINK_OPEN ? vb_nvme_link_arm(link) : 1;

	while (result == 0 && (result = vb_nvme_link_poll(link, &completion, 1)) > 0) {
		result = take_completion(session, &completion);
		/* What follows the answer, such as a disconnection, is for the next step. */
		if (result == 0 && session->next && session->awaited == VB_NVME_AWAIT_NOTHING)
			break;
	}
	return VB_MIN(result, 0);
}

/* Returns 1 if the next step can run. */
static int check_awaited(struct vb_nvme_session *session)
{
	if (session->awaited == VB_NVME_AWAIT_NOTHING ||
	    (session->awaited == VB_NVME_AWAIT_LINK &&
	     session->awaited_link->state == VB_NVME_LINK_OPEN))
		return 1;
	if (vb_now() < session->deadline)
		return 0;
	if (session->awaited == VB_NVME_AWAIT_DEADLINE)
		return 1;
	return vb_nvme_path_fail(&session->path, -ETIMEDOUT,
				 session->awaited == VB_NVME_AWAIT_LINK
					 ? "nothing answers there"
					 : "the target does not answer");
}

int vb_nvme_session_advance(struct vb_nvme_session *session)
{
	for (;;) {
		vb_nvme_session_step *step = session->next;
		int result = drain(session, &session->admin);

		if (!result && step && session->awaited_link == &session->io)
			result = drain(session, &session->io);
		if (!result && step)
			result = check_awaited(session);
		if (result == 0)
			return 0;
		session->next = NULL;
		session->deadline = VB_NEVER;
		if (result < 0 || (result = step(session)) < 0)
			return result;
	}
}

void vb_nvme_session_fds(const struct vb_nvme_session *session,
			 struct pollfd fds[VB_NVME_SESSION_FDS])
{
	vb_nvme_link_fds(&session->admin, fds);
	vb_nvme_link_fds(&session->io, fds + VB_NVME_LINK_FDS);
}

int vb_nvme_session_wake(struct vb_nvme_session *session,
			 const struct pollfd fds[VB_NVME_SESSION_FDS])
{
	int err = vb_nvme_link_wake(&session->admin, fds);

	return err ? err : vb_nvme_link_wake(&session->io, fds + VB_NVME_LINK_FDS);
}

int vb_nvme_session_finish(struct vb_nvme_session *session, int begun)
{
	struct pollfd fds[VB_NVME_SESSION_FDS];
	int err = begun;

	while (!err && !(err = vb_nvme_session_advance(session)) && session->next) {
		vb_nvme_session_fds(session, fds);
		if (vb_nvme_poll_until(fds, VB_LEN(fds), session->deadline) > 0)
			err = vb_nvme_session_wake(session, fds);
	}
	return err;
}
