/* Connecting queues, and changing a controller's state through its properties. */
#include "nvme/host/operations.h"

#include <errno.h>

#define STATUS_PAUSE VB_MS
#define CC_ENABLED                                                                                 \
	(NVME_SET(1, CC_EN) | NVME_SET(VB_NVME_SQE_SHIFT, CC_IOSQES) |                             \
	 NVME_SET(VB_NVME_CQE_SHIFT, CC_IOCQES))

static int get_property(struct vb_nvme_session *session, uint32_t offset,
			vb_nvme_session_step *next)
{
	const struct vb_nvme_command command = {
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_property_get,
		.property = { .wide = offset == NVME_REG_CAP, .offset = htole32(offset) },
	};

	return vb_nvme_session_call(session, &session->admin, "Property Get", command, 0, next);
}

static vb_nvme_session_step read_status;

static int check_status(struct vb_nvme_session *session)
{
	uint32_t csts = (uint32_t)session->result;

	if ((csts & session->wanted_csts) == session->wanted_csts)
		return 0;
	if (NVME_CSTS_CFS(csts) || vb_now() > session->stuck_at)
		return vb_nvme_path_fail(&session->path, -EIO,
					 "the controller is stuck with status 0x%x", csts);
	return vb_nvme_session_pause(session, STATUS_PAUSE, read_status);
}

static int read_status(struct vb_nvme_session *session)
{
	return get_property(session, NVME_REG_CSTS, check_status);
}

/* Writes CC, and goes on until CSTS has all of `wanted`. */
static int configure(struct vb_nvme_session *session, uint32_t cc, uint32_t wanted)
{
	const struct vb_nvme_command command = {
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_property_set,
		.property = { .offset = htole32(NVME_REG_CC), .value = htole64(cc) },
	};

	session->wanted_csts = wanted;
	session->stuck_at = vb_now() + VB_NVME_ANSWER_TIME;
	return vb_nvme_session_call(session, &session->admin, "Property Set", command, 0,
				    read_status);
}

static int enable(struct vb_nvme_session *session)
{
	session->max_depth = VB_MAX(NVME_CAP_MQES(session->result), 1);
	return configure(session, CC_ENABLED, NVME_SET(1, CSTS_RDY));
}

static int explain_refusal(struct vb_nvme_session *session)
{
	const struct nvmf_connect_data *identity = &session->identity;

	if (session->status == VB_NVME_SPECIFIC(NVME_SC_CONNECT_INVALID_HOST))
		return vb_nvme_path_fail(&session->path, -EACCES, "it does not allow the host %s",
					 identity->hostnqn);
	if (session->status == VB_NVME_SPECIFIC(NVME_SC_CONNECT_INVALID_PARAM) &&
	    (uint32_t)session->result ==
		    (VB_NVME_CONNECT_IN_DATA | offsetof(struct nvmf_connect_data, subsysnqn)))
		return vb_nvme_path_fail(&session->path, -ENOENT, "it has no subsystem %s",
					 identity->subsysnqn);
	return vb_nvme_path_fail(&session->path, -ECONNREFUSED, "Connect failed with status 0x%x",
				 session->status);
}

static int connected(struct vb_nvme_session *session)
{
	if (session->status)
		return explain_refusal(session);
	if (session->awaited_link == &session->io)
		return 0;
	session->identity.cntlid = htole16((uint16_t)session->result);
	return get_property(session, NVME_REG_CAP, enable);
}

static int send_connect(struct vb_nvme_session *session)
{
	struct vb_nvme_link *link = session->awaited_link;
	const struct vb_nvme_command command = {
		.opcode = nvme_admin_fabrics,
		.fctype = nvme_fabrics_type_connect,
		.connect = { .qid = link->request.qid,
			     .last_entry = link->request.host_last_entry,
			     .keep_alive_ms =
				     htole32(link->request.qid ? 0 : session->keep_alive_ms) },
	};

	memcpy(session->page, &session->identity, sizeof(session->identity));
	return vb_nvme_session_call(session, link, NULL, command, sizeof(session->identity),
				    connected);
}

int vb_nvme_session_open(struct vb_nvme_session *session)
{
	/* The route may lead through another device this time. */
	vb_nvme_path_release(&session->path);
	session->identity.cntlid = htole16(VB_NVME_ANY_CONTROLLER);
	return vb_nvme_session_dial(session, &session->admin,
				    vb_nvme_link_request(0, VB_NVME_ADMIN_DEPTH - 1, 0),
				    send_connect);
}

static int dial_io(struct vb_nvme_session *session)
{
	return vb_nvme_session_dial(
		session, &session->io,
		vb_nvme_link_request(1, session->depth, le16toh(session->identity.cntlid)),
		send_connect);
}

int vb_nvme_session_open_io(struct vb_nvme_session *session, uint32_t depth)
{
	const struct vb_nvme_command one_queue = { .opcode = nvme_admin_set_features,
						   .cdw10 = htole32(NVME_FEAT_FID_NUM_QUEUES) };

	session->depth = VB_MIN(depth, session->max_depth);
	return vb_nvme_session_call(session, &session->admin, "Set Features", one_queue, 0,
				    dial_io);
}

int vb_nvme_session_shut_down(struct vb_nvme_session *session)
{
	vb_nvme_link_close(&session->io);
	return configure(session, CC_ENABLED | NVME_SET(NVME_CC_SHN_NORMAL, CC_SHN),
			 NVME_CSTS_SHST_CMPLT << NVME_CSTS_SHST_SHIFT);
}
