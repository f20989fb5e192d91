#include "nvme/host/session.h"

#include "util/log.h"

#include <errno.h>
#include <stdio.h>

#define DEFAULT_KEEP_ALIVE_MS 10000
#define ANSWER_TIME (10 * VB_SECOND)
#define STATUS_PAUSE VB_MS
/* Set apart, so that a late answer to a Keep Alive is not taken for a command's. */
#define CALL_ID 0x7fff

#define CC_ENABLED (NVME_SET(1, CC_EN) | NVME_SET(6, CC_IOSQES) | NVME_SET(4, CC_IOCQES))

int vb_nvme_session_init(struct vb_nvme_session *session, const struct vb_nvme_options *options,
			 const char *nqn, size_t buffer_size)
{
	struct nvmf_connect_data *identity = &session->identity;
	size_t page_at = vb_align_up(buffer_size, NVME_IDENTIFY_DATA_SIZE);
	int err;

	memset(session, 0, sizeof(*session));
	if (!options->address)
		return vb_fail(EINVAL, "the target's address is missing");
	err = vb_nvme_endpoint_parse(&session->path.target, options->address);
	if (!err)
		err = vb_nvme_nqn_check(nqn, "subsystem name");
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
	session->keep_alive_ms =
		options->keep_alive_ms ? options->keep_alive_ms : DEFAULT_KEEP_ALIVE_MS;

	if (buffer_size > SIZE_MAX / 2 ||
	    vb_nvme_region_map(&session->path.memory, page_at + NVME_IDENTIFY_DATA_SIZE))
		return vb_fail(ENOMEM, "cannot make a buffer of %zu bytes", buffer_size);
	session->page = session->path.memory.base + page_at;
	return 0;
}

void vb_nvme_session_close(struct vb_nvme_session *session)
{
	vb_nvme_link_close(&session->io);
	vb_nvme_link_close(&session->admin);
}

void vb_nvme_session_fini(struct vb_nvme_session *session)
{
	vb_nvme_session_close(session);
	vb_nvme_path_release(&session->path);
	vb_nvme_region_free(&session->path.memory);
}

int vb_nvme_session_report(const struct vb_nvme_session *session, int err, const char *doing)
{
	vb_warn("%s %s: %s", doing, session->path.target.text, session->path.error);
	return err;
}

static int call(struct vb_nvme_session *session, struct vb_nvme_link *link,
		struct vb_nvme_command command, uint32_t length, uint64_t *result)
{
	vb_time deadline = vb_now() + ANSWER_TIME;
	struct vb_nvme_completion completion;
	int err;

	command.flags = VB_NVME_FLAGS_SGL;
	command.id = htole16(CALL_ID);
	command.sgl = vb_nvme_link_sgl(link, session->page, length);
	if (!vb_nvme_link_can_send(link))
		return vb_nvme_path_fail(link->path, -ETIMEDOUT, "the target acknowledges nothing");
	vb_nvme_link_send(link, &command, NULL, 0);
	do
		err = vb_nvme_link_receive(link, &completion, deadline);
	while (!err && completion.id != command.id);
	if (err)
		return err;
	if (result)
		*result = le64toh(completion.result);
	session->status = vb_nvme_completion_status(&completion);
	return session->status ? -EREMOTEIO : 0;
}

int vb_nvme_session_call(struct vb_nvme_session *session, const char *name,
			 struct vb_nvme_command command, uint32_t length, uint64_t *result)
{
	int err = call(session, &session->admin, command, length, result);

	if (err != -EREMOTEIO)
		return err;
	return vb_nvme_path_fail(&session->path, err, "%s failed: %s (status 0x%x)", name,
				 vb_nvme_status_text(session->status), session->status);
}

static int connect_refused(struct vb_nvme_session *session, uint32_t where)
{
	const struct nvmf_connect_data *identity = &session->identity;

	if (session->status == VB_NVME_SPECIFIC(NVME_SC_CONNECT_INVALID_HOST))
		return vb_nvme_path_fail(&session->path, -EACCES, "it does not allow the host %s",
					 identity->hostnqn);
	if (session->status == VB_NVME_SPECIFIC(NVME_SC_CONNECT_INVALID_PARAM) &&
	    where == (VB_NVME_CONNECT_IN_DATA | offsetof(struct nvmf_connect_data, subsysnqn)))
		return vb_nvme_path_fail(&session->path, -ENOENT, "it has no subsystem %s",
					 identity->subsysnqn);
	return vb_nvme_path_fail(&session->path, -ECONNREFUSED, "Connect failed with status 0x%x",
				 session->status);
}

static int connect_queue(struct vb_nvme_session *session, struct vb_nvme_link *link, uint16_t qid,
			 uint32_t depth)
{
	struct vb_nvme_cm_request request =
		vb_nvme_link_request(qid, depth, qid ? le16toh(session->identity.cntlid) : 0);
	struct vb_nvme_command command = {
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_connect,
		.connect = { .qid = request.qid,
			     .last_entry = request.host_last_entry,
			     .keep_alive_ms = htole32(qid ? 0 : session->keep_alive_ms) },
	};
	int err = vb_nvme_link_open(link, &session->path, &request, vb_now() + ANSWER_TIME);
	uint64_t result = 0;

	if (err)
		return err;
	memcpy(session->page, &session->identity, sizeof(session->identity));
	err = call(session, link, command, sizeof(session->identity), &result);
	if (!err && qid == 0)
		session->identity.cntlid = htole16((uint16_t)result);
	return err == -EREMOTEIO ? connect_refused(session, (uint32_t)result) : err;
}

static int get_property(struct vb_nvme_session *session, uint32_t offset, uint64_t *value)
{
	struct vb_nvme_command command = {
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_property_get,
		.property = { .wide = offset == NVME_REG_CAP, .offset = htole32(offset) },
	};

	return vb_nvme_session_call(session, "Property Get", command, 0, value);
}

/* Writes CC, and waits until CSTS has all of `wanted`. */
static int configure(struct vb_nvme_session *session, uint32_t cc, uint32_t wanted)
{
	struct vb_nvme_command command = {
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_property_set,
		.property = { .offset = htole32(NVME_REG_CC), .value = htole64(cc) },
	};
	int err = vb_nvme_session_call(session, "Property Set", command, 0, NULL);
	vb_time deadline = vb_now() + ANSWER_TIME;
	uint64_t csts = 0;

	while (!err && !(err = get_property(session, NVME_REG_CSTS, &csts)) &&
	       (csts & wanted) != wanted) {
		if (NVME_CSTS_CFS(csts) || vb_now() > deadline)
			return vb_nvme_path_fail(&session->path, -EIO,
						 "the controller is stuck with status 0x%x",
						 (unsigned)csts);
		vb_sleep(STATUS_PAUSE);
	}
	return err;
}

int vb_nvme_session_open(struct vb_nvme_session *session)
{
	uint64_t capabilities = 0;
	int err;

	/* The route may lead through another device this time. */
	vb_nvme_path_release(&session->path);
	session->identity.cntlid = htole16(VB_NVME_ANY_CONTROLLER);
	err = connect_queue(session, &session->admin, 0, VB_NVME_ADMIN_DEPTH - 1);
	if (!err)
		err = get_property(session, NVME_REG_CAP, &capabilities);
	session->max_depth = VB_MAX(NVME_CAP_MQES(capabilities), 1);
	return err ? err : configure(session, CC_ENABLED, NVME_SET(1, CSTS_RDY));
}

int vb_nvme_session_open_io(struct vb_nvme_session *session, uint32_t depth)
{
	const struct vb_nvme_command one_queue = { .opcode = nvme_admin_set_features,
						   .cdw10 = htole32(NVME_FEAT_FID_NUM_QUEUES) };
	int err = vb_nvme_session_call(session, "Set Features", one_queue, 0, NULL);

	return err ? err : connect_queue(session, &session->io, 1, depth);
}

int vb_nvme_session_shut_down(struct vb_nvme_session *session)
{
	vb_nvme_link_close(&session->io);
	return configure(session, CC_ENABLED | NVME_SET(NVME_CC_SHN_NORMAL, CC_SHN),
			 NVME_CSTS_SHST_CMPLT << NVME_CSTS_SHST_SHIFT);
}
