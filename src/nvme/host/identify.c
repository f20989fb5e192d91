/* Learning what a controller offers. The target can change the page at any time: copy it first. */
#include "nvme/host/operations.h"

#include <errno.h>
#include <stdlib.h>

#define MIN_PAGE_SIZE 4096
/* A keyed SGL's length has 24 bits. */
#define MAX_MDTS 11
#define MIN_BLOCK_SHIFT 9
#define MAX_BLOCK_SHIFT 16

static int identify(struct vb_nvme_session *session, enum nvme_identify_cns what, uint32_t nsid,
		    vb_nvme_session_step *next)
{
	const struct vb_nvme_command command = { .opcode = nvme_admin_identify,
						 .nsid = htole32(nsid),
						 .cdw10 = htole32(what) };

	/* Controllers before NVMe 1.3 refuse the list of descriptors. */
	return vb_nvme_session_call(session, &session->admin,
				    what == NVME_IDENTIFY_CNS_NS_DESC_LIST ? NULL : "Identify",
				    command, NVME_IDENTIFY_DATA_SIZE, next);
}

static struct vb_nvme_namespace *current_namespace(struct vb_nvme_session *session)
{
	return &session->found.namespaces[session->found.info.namespace_count];
}

static vb_nvme_session_step took_namespace;

/* Those that this host can use gather at the front of the list. */
static int identify_next_namespace(struct vb_nvme_session *session)
{
	struct vb_nvme_inventory *found = &session->found;

	if (found->next == found->listed)
		return 0;
	current_namespace(session)->id = found->namespaces[found->next++].id;
	return identify(session, NVME_IDENTIFY_CNS_NS, current_namespace(session)->id,
			took_namespace);
}

static int took_descriptors(struct vb_nvme_session *session)
{
	struct vb_nvme_namespace *ns = current_namespace(session);
	struct nvme_ns_id_desc header;

	for (size_t at = 0;
	     !session->status && at + sizeof(header) + sizeof(ns->uuid) <= NVME_IDENTIFY_DATA_SIZE;
	     at += sizeof(header) + header.nidl) {
		memcpy(&header, session->page + at, sizeof(header));
		if (header.nidt == NVME_NIDT_UUID)
			memcpy(ns->uuid, session->page + at + sizeof(header), sizeof(ns->uuid));
	}
	session->found.info.namespace_count++;
	return identify_next_namespace(session);
}

static int took_namespace(struct vb_nvme_session *session)
{
	struct vb_nvme_namespace *ns = current_namespace(session);
	const struct nvme_lbaf *format;
	struct nvme_id_ns id;

	memcpy(&id, session->page, sizeof(id));
	format = &id.lbaf[(id.flbas & 0xf) | (id.flbas >> 1 & 0x30)];
	if (format->ms || format->ds < MIN_BLOCK_SHIFT || format->ds > MAX_BLOCK_SHIFT)
		return identify_next_namespace(session);
	ns->block_size = UINT32_C(1) << format->ds;
	ns->blocks = VB_MIN(le64toh(id.nsze), (uint64_t)INT64_MAX >> format->ds);
	ns->read_only = id.nsattr & NVME_NS_NSATTR_WRITE_PROTECTED;
	memcpy(ns->nguid, id.nguid, sizeof(ns->nguid));
	session->found.ana_groups[session->found.info.namespace_count] = le32toh(id.anagrpid);
	return identify(session, NVME_IDENTIFY_CNS_NS_DESC_LIST, ns->id, took_descriptors);
}

static int took_list(struct vb_nvme_session *session)
{
	struct vb_nvme_inventory *found = &session->found;
	struct nvme_ns_list list;

	memcpy(&list, session->page, sizeof(list));
	while (found->listed < VB_LEN(list.ns) && list.ns[found->listed])
		found->listed++;
	found->namespaces = calloc(found->listed + 1, sizeof(*found->namespaces));
	found->ana_groups = calloc(found->listed + 1, sizeof(*found->ana_groups));
	if (!found->namespaces || !found->ana_groups)
		return vb_nvme_path_fail(&session->path, -ENOMEM, "out of memory");
	found->info.namespaces = found->namespaces;
	for (uint32_t i = 0; i < found->listed; i++)
		found->namespaces[i].id = le32toh(list.ns[i]);
	return identify_next_namespace(session);
}

static void take_paths(struct vb_nvme_inventory *found, const struct nvme_id_ctrl *id)
{
	struct vb_nvme_vendor_data vendor;

	memcpy(&vendor, id->vs, sizeof(vendor));
	found->can_fence =
		memcmp(vendor.signature, VB_NVME_VENDOR_SIGNATURE, sizeof(vendor.signature)) == 0;
	found->instance = le64toh(vendor.instance);
	found->has_other_ports = id->cmic & NVME_CTRL_CMIC_MULTI_PORT;
	if (id->cmic & NVME_CTRL_CMIC_MULTI_ANA_REPORTING)
		found->ana_group_count = le32toh(id->nanagrpid);
}

static void take_limits(struct vb_nvme_session *session, const struct nvme_id_ctrl *id)
{
	uint64_t capsule_size = (uint64_t)le32toh(id->ioccsz) * 16;
	struct vb_nvme_info *info = &session->found.info;

	info->max_transfer = MIN_PAGE_SIZE
			     << (id->mdts && id->mdts < MAX_MDTS ? id->mdts : MAX_MDTS);
	if (!id->icdoff && (le32toh(id->sgls) & NVME_CTRL_SGLS_OFFSET) &&
	    capsule_size > sizeof(struct vb_nvme_command))
		info->capsule_data = (uint32_t)VB_MIN(capsule_size - sizeof(struct vb_nvme_command),
						      info->max_transfer);
	if (id->maxcmd)
		session->max_depth = VB_MIN(session->max_depth, le16toh(id->maxcmd));
}

static int took_controller(struct vb_nvme_session *session)
{
	struct vb_nvme_info *info = &session->found.info;
	struct nvme_id_ctrl id;

	memcpy(&id, session->page, sizeof(id));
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
	take_limits(session, &id);
	take_paths(&session->found, &id);
	return identify(session, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0, took_list);
}

int vb_nvme_session_identify(struct vb_nvme_session *session)
{
	vb_nvme_inventory_clear(&session->found);
	return identify(session, NVME_IDENTIFY_CNS_CTRL, 0, took_controller);
}
