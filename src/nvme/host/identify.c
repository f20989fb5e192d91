/* Learning what a controller offers. The target can change the page at any time: copy it first. */
#include "nvme/host/session.h"

#include <errno.h>
#include <stdlib.h>

#define MIN_PAGE_SIZE 4096
/* A keyed SGL's length has 24 bits. */
#define MAX_MDTS 11
#define MIN_BLOCK_SHIFT 9
#define MAX_BLOCK_SHIFT 16

static int identify(struct vb_nvme_session *session, enum nvme_identify_cns what, uint32_t nsid,
		    void *copy)
{
	const struct vb_nvme_command command = { .opcode = nvme_admin_identify,
						 .nsid = htole32(nsid),
						 .cdw10 = htole32(what) };
	int err = vb_nvme_session_call(session, "Identify", command, NVME_IDENTIFY_DATA_SIZE, NULL);

	memcpy(copy, session->page, NVME_IDENTIFY_DATA_SIZE);
	return err;
}

static int identify_controller(struct vb_nvme_session *session, struct vb_nvme_info *info)
{
	struct nvme_id_ctrl id;
	int err = identify(session, NVME_IDENTIFY_CNS_CTRL, 0, &id);
	uint64_t capsule_size = (uint64_t)le32toh(id.ioccsz) * 16;

	if (err)
		return err;
	if (id.cntrltype == NVME_CTRL_CNTRLTYPE_DISCOVERY)
		return vb_nvme_path_fail(&session->path, -EINVAL,
					 "a discovery service has no disks");
	vb_nvme_unpad(info->nqn, id.subnqn, sizeof(id.subnqn));
	vb_nvme_unpad(info->host_nqn, session->identity.hostnqn, NVME_NQN_LENGTH);
	vb_nvme_unpad(info->model, id.mn, sizeof(id.mn));
	vb_nvme_unpad(info->serial, id.sn, sizeof(id.sn));
	vb_nvme_unpad(info->firmware, id.fr, sizeof(id.fr));
	info->version = le32toh(id.ver);
	info->controller_id = le16toh(id.cntlid);
	info->max_transfer = MIN_PAGE_SIZE << (id.mdts && id.mdts < MAX_MDTS ? id.mdts : MAX_MDTS);
	if (!id.icdoff && (le32toh(id.sgls) & NVME_CTRL_SGLS_OFFSET) &&
	    capsule_size > sizeof(struct vb_nvme_command))
		info->capsule_data = (uint32_t)VB_MIN(capsule_size - sizeof(struct vb_nvme_command),
						      info->max_transfer);
	if (id.maxcmd)
		session->max_depth = VB_MIN(session->max_depth, le16toh(id.maxcmd));
	return 0;
}

static int find_uuid(struct vb_nvme_session *session, struct vb_nvme_namespace *ns)
{
	alignas(struct nvme_ns_id_desc) uint8_t list[NVME_IDENTIFY_DATA_SIZE];
	int err = identify(session, NVME_IDENTIFY_CNS_NS_DESC_LIST, ns->id, list);
	struct nvme_ns_id_desc header;

	for (size_t at = 0; !err && at + sizeof(header) + sizeof(ns->uuid) <= sizeof(list);
	     at += sizeof(header) + header.nidl) {
		memcpy(&header, list + at, sizeof(header));
		if (header.nidt == NVME_NIDT_UUID)
			memcpy(ns->uuid, list + at + sizeof(header), sizeof(ns->uuid));
	}
	/* Controllers before NVMe 1.3 have no such list. */
	return err == -EREMOTEIO ? 0 : err;
}

/* Leaves `block_size` 0 for a format that this host cannot use. */
static int identify_namespace(struct vb_nvme_session *session, struct vb_nvme_namespace *ns)
{
	struct nvme_id_ns id;
	int err = identify(session, NVME_IDENTIFY_CNS_NS, ns->id, &id);
	const struct nvme_lbaf *format = &id.lbaf[(id.flbas & 0xf) | (id.flbas >> 1 & 0x30)];

	if (err || format->ms || format->ds < MIN_BLOCK_SHIFT || format->ds > MAX_BLOCK_SHIFT)
		return err;
	ns->block_size = UINT32_C(1) << format->ds;
	ns->blocks = VB_MIN(le64toh(id.nsze), (uint64_t)INT64_MAX >> format->ds);
	ns->read_only = id.nsattr & NVME_NS_NSATTR_WRITE_PROTECTED;
	memcpy(ns->nguid, id.nguid, sizeof(ns->nguid));
	return find_uuid(session, ns);
}

int vb_nvme_session_identify(struct vb_nvme_session *session, struct vb_nvme_info *info)
{
	struct vb_nvme_namespace *namespaces;
	struct nvme_ns_list list;
	unsigned listed = 0;
	int err;

	memset(info, 0, sizeof(*info));
	err = identify_controller(session, info);
	if (!err)
		err = identify(session, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0, &list);
	if (err)
		return err;
	while (listed < VB_LEN(list.ns) && list.ns[listed])
		listed++;
	info->namespaces = namespaces = calloc(listed + 1, sizeof(*namespaces));
	if (!namespaces)
		return vb_nvme_path_fail(&session->path, -ENOMEM, "out of memory");
	for (unsigned i = 0; i < listed && !err; i++) {
		struct vb_nvme_namespace *ns = &namespaces[info->namespace_count];

		ns->id = le32toh(list.ns[i]);
		err = identify_namespace(session, ns);
		info->namespace_count += ns->block_size != 0;
	}
	return err;
}
