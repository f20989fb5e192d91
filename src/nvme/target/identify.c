/* Identify: what the controller and its namespaces say about themselves. */
#include "nvme/target/handlers.h"

#define MIN_PAGE_SHIFT 12
#define SGL_SUPPORTED 1
#define ENTRY_SIZES(shift) ((shift) << 4 | (shift))
#define ONE_READ_ONLY_SLOT (NVME_CTRL_FRMW_1ST_RO | 1 << 1)
#define ABORT_LIMIT 4
#define ANA_TRANSITION_SECONDS 10

static void describe_ana(const struct vb_nvme_subsystem *subsystem, struct nvme_id_ctrl *id)
{
	id->cmic |= NVME_CTRL_CMIC_MULTI_ANA_REPORTING;
	if (subsystem->port_count > 1)
		id->cmic |= NVME_CTRL_CMIC_MULTI_PORT;
	id->anatt = ANA_TRANSITION_SECONDS;
	id->anacap = NVME_CTRL_ANACAP_OPT | NVME_CTRL_ANACAP_NON_OPT |
		     NVME_CTRL_ANACAP_INACCESSIBLE | NVME_CTRL_ANACAP_PERSISTENT_LOSS |
		     NVME_CTRL_ANACAP_CHANGE | NVME_CTRL_ANACAP_GRPID_NO_CHG;
	id->anagrpmax = id->nanagrpid = id->mnan = htole32(subsystem->disk_count);
}

static void describe_io_controller(const struct vb_nvme_subsystem *subsystem,
				   struct nvme_id_ctrl *id)
{
	vb_nvme_pad(id->sn, sizeof(id->sn), subsystem->serial);
	memcpy(id->subnqn, subsystem->nqn, sizeof(id->subnqn));
	id->cntrltype = NVME_CTRL_CNTRLTYPE_IO;
	id->cmic = NVME_CTRL_CMIC_MULTI_CTRL;
	id->oaes = htole32(NVME_CTRL_OAES_NA | NVME_CTRL_OAES_ANA);
	id->ctratt = htole32(NVME_CTRL_CTRATT_128_ID);
	id->acl = ABORT_LIMIT - 1;
	id->frmw = ONE_READ_ONLY_SLOT;
	id->lpa |= NVME_CTRL_LPA_CMD_EFFECTS | NVME_CTRL_LPA_SMART_PER_NS;
	id->elpe = VB_NVME_ERROR_LOG_ENTRIES - 1;
	id->sqes = ENTRY_SIZES(VB_NVME_SQE_SHIFT);
	id->cqes = ENTRY_SIZES(VB_NVME_CQE_SHIFT);
	id->nn = htole32(subsystem->disk_count);
	id->oncs = htole16(NVME_CTRL_ONCS_DSM | NVME_CTRL_ONCS_WRITE_ZEROES |
			   NVME_CTRL_ONCS_SAVE_FEATURES);
	id->vwc = NVME_CTRL_VWC_PRESENT | NVME_CTRL_VWC_FLUSH;
	id->ioccsz = htole32((sizeof(struct vb_nvme_command) + VB_NVME_CAPSULE_DATA) / 16);
	id->iorcsz = htole32(sizeof(struct vb_nvme_completion) / 16);
	id->msdbd = 1;
	describe_ana(subsystem, id);
}

static void describe_controller(const struct vb_nvme_controller *controller,
				struct nvme_id_ctrl *id)
{
	vb_nvme_pad(id->mn, sizeof(id->mn), "Verbena");
	vb_nvme_pad(id->fr, sizeof(id->fr), VB_VERSION);
	id->mdts = __builtin_ctz(VB_NVME_MAX_TRANSFER) - MIN_PAGE_SHIFT;
	id->cntlid = htole16(controller->id);
	id->ver = htole32(VB_NVME_VERSION);
	id->aerl = VB_NVME_MAX_EVENT_REQUESTS - 1;
	id->lpa = NVME_CTRL_LPA_EXTENDED;
	id->kas = htole16(VB_NVME_KEEP_ALIVE_UNIT_MS / 100);
	id->maxcmd = htole16(VB_NVME_MAX_DEPTH);
	id->sgls = htole32(SGL_SUPPORTED | NVME_CTRL_SGLS_KEYED | NVME_CTRL_SGLS_OFFSET);
	if (!controller->is_discovery) {
		const struct vb_nvme_vendor_data vendor = { VB_NVME_VENDOR_SIGNATURE,
							    htole64(controller->instance) };

		describe_io_controller(controller->subsystem, id);
		memcpy(id->vs, &vendor, sizeof(vendor));
		return;
	}
	vb_nvme_pad(id->sn, sizeof(id->sn), "");
	memcpy(id->subnqn, VB_NVME_DISCOVERY_NQN, sizeof(VB_NVME_DISCOVERY_NQN));
	id->cntrltype = NVME_CTRL_CNTRLTYPE_DISCOVERY;
}

static void describe_namespace(const struct vb_nvme_disk *disk, uint32_t nsid,
			       struct nvme_id_ns *id)
{
	/* The page cache has to read a page that is written in part. */
	uint16_t page_blocks = htole16((1 << (MIN_PAGE_SHIFT - disk->block_shift)) - 1);

	id->nsze = id->ncap = id->nuse = htole64(vb_load(&disk->blocks));
	id->nsfeat = NVME_NS_FEAT_IO_OPT;
	id->npwg = id->npwa = id->npdg = id->npda = id->nows = page_blocks;
	id->nmic = NVME_NS_NMIC_SHARED;
	id->anagrpid = htole32(nsid);
	id->nsattr = disk->read_only ? NVME_NS_NSATTR_WRITE_PROTECTED : 0;
	if (disk->has_holes)
		id->dlfeat = NVME_NS_DLFEAT_RB_ALL_0S | NVME_NS_DLFEAT_WRITE_ZEROES;
	memcpy(id->nguid, disk->uuid.bytes, sizeof(id->nguid));
	id->lbaf[0].ds = (uint8_t)disk->block_shift;
}

static void list_identifiers(const struct vb_nvme_disk *disk, uint8_t *data)
{
	static const uint8_t kinds[] = { NVME_NIDT_UUID, NVME_NIDT_NGUID };

	for (size_t i = 0; i < VB_LEN(kinds); i++) {
		struct nvme_ns_id_desc *descriptor = (void *)data;

		descriptor->nidt = kinds[i];
		descriptor->nidl = sizeof(disk->uuid.bytes);
		memcpy(descriptor->nid, disk->uuid.bytes, sizeof(disk->uuid.bytes));
		data += sizeof(*descriptor) + sizeof(disk->uuid.bytes);
	}
}

static void list_namespaces(const struct vb_nvme_subsystem *subsystem, uint32_t after, __le32 *list)
{
	while (after < subsystem->disk_count)
		*list++ = htole32(++after);
}

enum vb_nvme_next vb_nvme_identify(struct vb_nvme_request *request)
{
	const struct vb_nvme_controller *controller = request->sq->controller;
	uint32_t nsid = le32toh(request->command.nsid);
	const struct vb_nvme_disk *disk = vb_nvme_subsystem_disk(controller->subsystem, nsid);
	uint8_t what = (uint8_t)le32toh(request->command.cdw10);
	void *data = memset(request->data, 0, request->length);

	if (what == NVME_IDENTIFY_CNS_CTRL) {
		describe_controller(controller, data);
		return VB_NVME_RESPOND;
	}
	if (controller->is_discovery)
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(cdw10));
	switch (what) {
	case NVME_IDENTIFY_CNS_NS:
		if (!disk)
			break;
		describe_namespace(disk, nsid, data);
		return VB_NVME_RESPOND;
	case NVME_IDENTIFY_CNS_NS_DESC_LIST:
		if (!disk)
			break;
		list_identifiers(disk, data);
		return VB_NVME_RESPOND;
	case NVME_IDENTIFY_CNS_NS_ACTIVE_LIST:
		if (nsid >= NVME_NSID_ALL - 1)
			break;
		list_namespaces(controller->subsystem, nsid, data);
		return VB_NVME_RESPOND;
	case NVME_IDENTIFY_CNS_CSI_CTRL:
		/* Zeroes say that the NVM command set has no limits of its own. */
		if (le32toh(request->command.cdw11) >> 24 == NVME_CSI_NVM)
			return VB_NVME_RESPOND;
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(cdw11));
	default:
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(cdw10));
	}
	return vb_nvme_fail(request, NVME_SC_INVALID_NS, VB_NVME_FIELD(nsid));
}
