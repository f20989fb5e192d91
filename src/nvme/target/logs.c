/* Get Log Page. Each page is built whole, and the part that the host asks for is copied out. */
#include "nvme/target/handlers.h"

#include <stdio.h>

#define DATA_UNIT UINT64_C(512000)

union log_page {
	struct nvme_error_log_page errors[VB_NVME_ERROR_LOG_ENTRIES];
	struct nvme_smart_log health;
	struct nvme_firmware_slot firmware;
	struct nvme_ns_list changed;
	struct nvme_cmd_effects_log effects;
	struct nvmf_discovery_log discovery;
	struct nvme_ana_log ana;
	uint8_t room_for_ports[(1 + VB_NVME_MAX_PATHS) * sizeof(struct nvmf_disc_log_entry)];
	uint8_t room_for_groups[sizeof(struct nvme_ana_log) +
				VB_NVME_MAX_NAMESPACES *
					(sizeof(struct nvme_ana_group_desc) + sizeof(__le32))];
};

/* The newest comes first. */
static size_t build_errors(struct vb_nvme_controller *controller, union log_page *page)
{
	pthread_mutex_lock(&controller->subsystem->lock);
	for (uint64_t i = 0; i < VB_MIN(controller->error_count, VB_NVME_ERROR_LOG_ENTRIES); i++)
		page->errors[i] = controller->errors[(controller->error_count - 1 - i) %
						     VB_NVME_ERROR_LOG_ENTRIES];
	pthread_mutex_unlock(&controller->subsystem->lock);
	return sizeof(page->errors);
}

static void put_counter(uint8_t field[16], uint64_t value)
{
	__le64 low = htole64(value);

	memcpy(field, &low, sizeof(low));
}

static uint64_t data_units(uint64_t bytes)
{
	return (bytes + DATA_UNIT - 1) / DATA_UNIT;
}

/* Of one namespace, or of all if `nsid` names none. */
static uint64_t total(const struct vb_nvme_subsystem *subsystem, uint32_t nsid,
		      enum vb_nvme_counter counter)
{
	const struct vb_nvme_disk *only = vb_nvme_subsystem_disk(subsystem, nsid);
	uint64_t sum = 0;

	for (unsigned i = 0; i < subsystem->disk_count; i++) {
		if (!only || only == &subsystem->disks[i])
			sum += vb_load(&subsystem->disks[i].stats.counters[counter]);
	}
	return sum;
}

static size_t build_health(struct vb_nvme_controller *controller, uint32_t nsid,
			   struct nvme_smart_log *log)
{
	struct vb_nvme_subsystem *subsystem = controller->subsystem;

	vb_nvme_subsystem_watch(subsystem);
	log->critical_warning = subsystem->critical_warning;
	log->avail_spare = 100;
	put_counter(log->host_reads, total(subsystem, nsid, VB_NVME_READS));
	put_counter(log->host_writes, total(subsystem, nsid, VB_NVME_WRITES));
	put_counter(log->data_units_read, data_units(total(subsystem, nsid, VB_NVME_BYTES_READ)));
	put_counter(log->data_units_written,
		    data_units(total(subsystem, nsid, VB_NVME_BYTES_WRITTEN)));
	put_counter(log->media_errors, total(subsystem, nsid, VB_NVME_MEDIA_ERRORS));
	pthread_mutex_lock(&subsystem->lock);
	put_counter(log->num_err_log_entries, controller->error_count);
	pthread_mutex_unlock(&subsystem->lock);
	return sizeof(*log);
}

static size_t build_firmware(struct nvme_firmware_slot *log)
{
	log->afi = 1;
	vb_nvme_pad(log->frs[0], sizeof(log->frs[0]), VB_VERSION);
	return sizeof(*log);
}

static size_t build_changed(const struct vb_nvme_controller *controller, struct nvme_ns_list *log)
{
	unsigned count = 0;

	for (uint32_t i = 0; i < controller->subsystem->disk_count; i++) {
		if (controller->resized[i])
			log->ns[count++] = htole32(i + 1);
	}
	return sizeof(*log);
}

static __le32 effects_of(const struct vb_nvme_handler *handler)
{
	return handler && handler->execute ? htole32(NVME_CMD_EFFECTS_CSUPP | handler->effects) : 0;
}

static size_t build_effects(const struct vb_nvme_handler *admin, struct nvme_cmd_effects_log *log)
{
	for (unsigned opcode = 0; opcode <= UINT8_MAX; opcode++) {
		log->acs[opcode] = effects_of(&admin[opcode]);
		log->iocs[opcode] = effects_of(vb_nvme_io_handler((uint8_t)opcode));
	}
	return sizeof(*log);
}

static size_t build_ana(const struct vb_nvme_sq *sq, bool groups_only, struct nvme_ana_log *log)
{
	uint8_t *next = (uint8_t *)(log + 1);
	uint64_t changes = 0;

	for (unsigned i = 0; i < sq->subsystem->disk_count; i++) {
		const struct nvme_ana_group_desc group = {
			.grpid = htole32(i + 1),
			.nnsids = htole32(!groups_only),
			.chgcnt = htole64(1 + sq->port->ana_changes[i]),
			.state = vb_load(&sq->port->ana_states[i]),
		};

		changes += sq->port->ana_changes[i];
		next = mempcpy(next, &group, sizeof(group));
		if (!groups_only)
			next = mempcpy(next, &group.grpid, sizeof(group.grpid));
	}
	log->chgcnt = htole64(changes);
	log->ngrps = htole16((uint16_t)sq->subsystem->disk_count);
	return (size_t)(next - (uint8_t *)log);
}

static void describe_port(const struct vb_nvme_sq *sq, const struct vb_nvme_port *port,
			  const struct vb_addr *address, struct nvmf_disc_log_entry *entry)
{
	char service[8];

	entry->trtype = NVMF_TRTYPE_RDMA;
	entry->adrfam = vb_addr_is_ipv4(address) ? NVMF_ADDR_FAMILY_IP4 : NVMF_ADDR_FAMILY_IP6;
	entry->subtype = NVME_NQN_NVME;
	entry->portid = htole16(port->id);
	entry->cntlid = htole16(VB_NVME_ANY_CONTROLLER);
	entry->asqsz = htole16(VB_NVME_ADMIN_DEPTH);
	snprintf(service, sizeof(service), "%u", port->address.port);
	vb_nvme_pad(entry->trsvcid, sizeof(entry->trsvcid), service);
	vb_nvme_pad(entry->traddr, sizeof(entry->traddr), vb_addr_format(address).text);
	memcpy(entry->subnqn, sq->subsystem->nqn, sizeof(entry->subnqn));
	entry->tsas.rdma.qptype = NVMF_RDMA_QPTYPE_CONNECTED;
	entry->tsas.rdma.prtype = sq->provider;
	entry->tsas.rdma.cms = NVMF_RDMA_CMS_RDMA_CM;
}

/* Where this host can reach the port, or NULL. A wildcard stands for the address that it came to.
 */
static const struct vb_addr *address_for(const struct vb_nvme_sq *sq,
					 const struct vb_nvme_port *port)
{
	const struct vb_addr *own = &port->address.addr, *used = &sq->local.addr;

	if (vb_addr_is_any(own))
		return vb_addr_is_ipv4(own) && !vb_addr_is_ipv4(used) ? NULL : used;
	return vb_addr_is_loopback(own) && !vb_addr_is_loopback(used) &&
			       !vb_addr_equal(used, &sq->peer.addr)
		       ? NULL
		       : own;
}

static size_t build_discovery(const struct vb_nvme_sq *sq, struct nvmf_discovery_log *log)
{
	struct nvmf_disc_log_entry *entries = (void *)(log + 1);
	const struct vb_nvme_subsystem *subsystem = sq->subsystem;
	bool allowed = vb_nvme_subsystem_allows(subsystem, sq->controller->host_nqn);
	size_t count = 0;

	for (unsigned i = 0; allowed && i < subsystem->port_count; i++) {
		const struct vb_addr *address = address_for(sq, &subsystem->ports[i]);

		if (address)
			describe_port(sq, &subsystem->ports[i], address, &entries[count++]);
	}
	log->genctr = htole64(1);
	log->numrec = htole64(count);
	return sizeof(*log) + count * sizeof(*entries);
}

/* Returns the page's size, or 0 if there is no such page. */
static size_t build(const struct vb_nvme_request *request, const struct vb_nvme_handler *admin,
		    union log_page *page)
{
	const struct vb_nvme_sq *sq = request->sq;
	uint8_t id = request->command.log.id;

	if (sq->controller->is_discovery)
		return id == NVME_LOG_LID_DISCOVER ? build_discovery(sq, &page->discovery) : 0;
	switch (id) {
	case NVME_LOG_LID_ERROR:
		return build_errors(sq->controller, page);
	case NVME_LOG_LID_SMART:
		return build_health(sq->controller, le32toh(request->command.nsid), &page->health);
	case NVME_LOG_LID_FW_SLOT:
		return build_firmware(&page->firmware);
	case NVME_LOG_LID_CHANGED_NS:
		return build_changed(sq->controller, &page->changed);
	case NVME_LOG_LID_CMD_EFFECTS:
		return build_effects(admin, &page->effects);
	case NVME_LOG_LID_ANA:
		return build_ana(sq, request->command.log.flags & NVME_LOG_ANA_LSP_RGO_GROUPS_ONLY,
				 &page->ana);
	default:
		return 0;
	}
}

static void acknowledge_event(struct vb_nvme_controller *controller, uint8_t id)
{
	unsigned kind = id == NVME_LOG_LID_SMART ? VB_NVME_EVENT_HEALTH : 0;

	if (id == NVME_LOG_LID_ANA)
		kind = VB_NVME_EVENT_ANA;
	if (id == NVME_LOG_LID_CHANGED_NS) {
		kind = VB_NVME_EVENT_NAMESPACES;
		memset(controller->resized, 0, sizeof(controller->resized));
	}
	controller->events_pending &= ~kind;
	controller->events_masked &= ~kind;
}

bool vb_nvme_get_log_prepare(struct vb_nvme_request *request)
{
	const struct vb_nvme_command *command = &request->command;
	uint32_t last_dword = (uint32_t)le16toh(command->log.last_dword_high) << 16 |
			      le16toh(command->log.last_dword_low);
	uint32_t nsid = le32toh(command->nsid);

	if (last_dword >= VB_NVME_MAX_TRANSFER / 4)
		return vb_nvme_refuse(request, NVME_SC_INVALID_FIELD,
				      VB_NVME_FIELD(log.last_dword_low));
	if (command->log.id == NVME_LOG_LID_SMART && nsid != 0 && nsid != NVME_NSID_ALL &&
	    !vb_nvme_subsystem_disk(request->sq->subsystem, nsid))
		return vb_nvme_refuse(request, NVME_SC_INVALID_NS, VB_NVME_FIELD(nsid));
	request->length = (last_dword + 1) * 4;
	return true;
}

enum vb_nvme_next vb_nvme_get_log(struct vb_nvme_request *request,
				  const struct vb_nvme_handler admin[VB_NVME_OPCODES])
{
	const struct vb_nvme_command *command = &request->command;
	uint64_t offset = le64toh(command->log.offset);
	union log_page page;
	size_t size = build(request, admin, memset(&page, 0, sizeof(page)));

	if (!size)
		return vb_nvme_fail(request, VB_NVME_SPECIFIC(NVME_SC_INVALID_LOG_PAGE),
				    VB_NVME_FIELD(log.id));
	if (offset > size || offset % 4)
		return vb_nvme_fail(request, NVME_SC_INVALID_FIELD, VB_NVME_FIELD(log.offset));
	memset(request->data, 0, request->length);
	memcpy(request->data, (uint8_t *)&page + offset, VB_MIN(size - offset, request->length));
	if (!(command->log.flags & VB_NVME_LOG_RETAIN_EVENT))
		acknowledge_event(request->sq->controller, command->log.id);
	return VB_NVME_RESPOND;
}
