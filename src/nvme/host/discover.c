#include "nvme/host/discover.h"

#include "nvme/host/operations.h"
#include "util/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_ENTRIES 4096
#define TRIES 8
/* For an address that is not the only hope. */
#define SHORT_ANSWER_TIME (2 * VB_SECOND)

static const char *transport_name(uint8_t type)
{
	static const char *const names[] = { "other", "rdma", "fc", "tcp" };

	return type == NVMF_TRTYPE_LOOP ? "loop" : names[type < VB_LEN(names) ? type : 0];
}

static const char *provider_name(const struct nvmf_disc_log_entry *entry)
{
	static const char *const names[] = { "ib", "roce", "roce-v2", "iwarp" };
	unsigned index = entry->tsas.rdma.prtype - NVMF_RDMA_PRTYPE_IB;

	return entry->trtype == NVMF_TRTYPE_RDMA && index < VB_LEN(names) ? names[index]
									  : "unspecified";
}

/* The header and the entries all have the same size. Record 0 is the header. */
static int read_record(struct vb_nvme_session *session, uint64_t index, void *copy)
{
	const uint32_t size = sizeof(struct nvmf_disc_log_entry);
	const struct vb_nvme_command command = {
		.opcode = nvme_admin_get_log_page,
		.log = { .id = NVME_LOG_LID_DISCOVER,
			 .last_dword_low = htole16(size / 4 - 1),
			 .offset = htole64(index * size) },
	};
	int err = vb_nvme_session_finish(session,
					 vb_nvme_session_call(session, &session->admin,
							      "Get Log Page", command, size, NULL));

	memcpy(copy, session->page, size);
	return err;
}

static int read_entry(struct vb_nvme_session *session, uint64_t index,
		      struct vb_nvme_subsystem_entry *entry)
{
	struct nvmf_disc_log_entry raw;
	int err = read_record(session, index + 1, &raw);

	vb_nvme_unpad(entry->nqn, raw.subnqn, sizeof(raw.subnqn));
	vb_nvme_unpad(entry->address, raw.traddr, sizeof(raw.traddr));
	vb_nvme_unpad(entry->port, raw.trsvcid, sizeof(raw.trsvcid));
	entry->transport = transport_name(raw.trtype);
	entry->provider = provider_name(&raw);
	entry->is_discovery = raw.subtype != NVME_NQN_NVME;
	return err;
}

struct discovery {
	struct vb_nvme_session session;
	struct vb_nvme_region memory;
	struct vb_nvme_subsystem_entry *entries;
	int count;
};

/* Returns -EAGAIN if the log changed meanwhile. */
static int read_log(struct discovery *log)
{
	struct vb_nvme_session *session = &log->session;
	struct nvmf_discovery_log before, after;
	int err = read_record(session, 0, &before);
	uint64_t count = le64toh(before.numrec);

	if (err)
		return err;
	if (count > MAX_ENTRIES)
		return vb_nvme_path_fail(&session->path, -E2BIG, "its log has over %d entries",
					 MAX_ENTRIES);
	free(log->entries);
	log->entries = calloc(count + 1, sizeof(*log->entries));
	log->count = 0;
	if (!log->entries)
		return vb_nvme_path_fail(&session->path, -ENOMEM, "out of memory");
	for (; log->count < (int)count && !err; log->count++)
		err = read_entry(session, (uint64_t)log->count, &log->entries[log->count]);
	if (!err)
		err = read_record(session, 0, &after);
	if (!err && after.genctr != before.genctr)
		return vb_nvme_path_fail(&session->path, -EAGAIN, "its log keeps changing");
	return err;
}

static int init(struct discovery *log, const struct vb_nvme_options *options,
		const struct vb_nvme_endpoint *target)
{
	vb_nvme_session_fini(&log->session);
	if (!log->memory.base && vb_nvme_region_map(&log->memory, VB_NVME_SESSION_PAGE))
		return vb_fail(ENOMEM, "cannot start discovery");
	return vb_nvme_session_init(&log->session, options, VB_NVME_DISCOVERY_NQN, target,
				    &log->memory, 0);
}

static void fini(struct discovery *log)
{
	vb_nvme_session_fini(&log->session);
	vb_nvme_region_free(&log->memory);
	free(log->entries);
}

static int fetch(struct discovery *log)
{
	int err = vb_nvme_session_finish(&log->session, vb_nvme_session_open(&log->session));
	int tries = TRIES;

	if (err)
		return err;
	do
		err = read_log(log);
	while (err == -EAGAIN && --tries);
	return err;
}

/* Asks one address after another, and reports the last failure. */
static int discover(struct discovery *log, const struct vb_nvme_options *options,
		    const struct vb_nvme_addresses *addresses)
{
	int err = 0;

	for (unsigned i = 0; i < addresses->count; i++) {
		err = init(log, options, &addresses->endpoints[i]);
		if (err)
			return err;
		if (i + 1 < addresses->count)
			log->session.answer_time = SHORT_ANSWER_TIME;
		err = fetch(log);
		if (!err)
			return 0;
	}
	return vb_nvme_session_report(&log->session, err, "cannot connect to");
}

int vb_nvme_addresses_parse(struct vb_nvme_addresses *addresses,
			    const struct vb_nvme_options *options)
{
	int count = options->address
			    ? vb_nvme_endpoints_parse(addresses->endpoints, options->address)
			    : vb_fail(EINVAL, "the target's address is missing");

	addresses->count = (unsigned)VB_MAX(count, 0);
	return VB_MIN(count, 0);
}

int vb_nvme_discover(const struct vb_nvme_options *options,
		     struct vb_nvme_subsystem_entry **entries)
{
	struct vb_nvme_addresses addresses;
	struct discovery log = { 0 };
	int err = vb_nvme_addresses_parse(&addresses, options);

	if (!err)
		err = discover(&log, options, &addresses);
	*entries = err ? NULL : log.entries;
	if (!err)
		log.entries = NULL;
	fini(&log);
	return err ? err : log.count;
}

static bool offers_disks(const struct vb_nvme_subsystem_entry *entry)
{
	return !entry->is_discovery && strcmp(entry->transport, "rdma") == 0;
}

static int choose(const struct discovery *log, char nqn[NVME_NQN_LENGTH])
{
	const struct vb_nvme_endpoint *target = &log->session.path.target;

	nqn[0] = '\0';
	for (int i = 0; i < log->count; i++) {
		const struct vb_nvme_subsystem_entry *entry = &log->entries[i];

		if (!offers_disks(entry) || strtoul(entry->port, NULL, 10) != target->port)
			continue;
		if (nqn[0] && strcmp(nqn, entry->nqn) != 0) {
			vb_warn("%s has several subsystems, so name one by its NQN", target->text);
			return -ENOTUNIQ;
		}
		snprintf(nqn, NVME_NQN_LENGTH, "%.255s", entry->nqn);
	}
	if (nqn[0])
		return 0;
	vb_warn("%s offers no subsystem to the host %s; does the target allow that host?",
		target->text, log->session.identity.hostnqn);
	return -ENOENT;
}

int vb_nvme_find_subsystem(const struct vb_nvme_options *options,
			   const struct vb_nvme_addresses *addresses, char nqn[NVME_NQN_LENGTH])
{
	struct discovery log = { 0 };
	int err = discover(&log, options, addresses);

	if (!err)
		err = choose(&log, nqn);
	fini(&log);
	return err;
}

/* Another machine's loopback address would lead to this one. */
static void add_address(struct vb_nvme_addresses *addresses,
			const struct vb_nvme_subsystem_entry *entry)
{
	const struct vb_addr *given = &addresses->endpoints[0].addr;
	struct vb_nvme_endpoint *endpoint = &addresses->endpoints[addresses->count];
	unsigned long port = strtoul(entry->port, NULL, 10);
	struct sockaddr_storage socket;
	struct vb_addr addr;

	if (!vb_addr_parse(&addr, entry->address) || port == 0 || port > UINT16_MAX ||
	    (vb_addr_is_loopback(&addr) && !vb_addr_is_loopback(given)))
		return;
	vb_addr_to_socket(vb_addr_is_any(&addr) ? given : &addr, (uint16_t)port, 0, &socket);
	vb_nvme_endpoint_set(endpoint, (struct sockaddr *)&socket);
	for (unsigned i = 0; i < addresses->count; i++) {
		if (vb_nvme_endpoint_equal(&addresses->endpoints[i], endpoint))
			return;
	}
	addresses->count++;
}

void vb_nvme_find_paths(const struct vb_nvme_options *options, struct vb_nvme_addresses *addresses,
			const char *nqn)
{
	struct discovery log = { 0 };
	int err = init(&log, options, &addresses->endpoints[0]);

	log.session.answer_time = SHORT_ANSWER_TIME;
	if (!err && fetch(&log) == 0) {
		for (int i = 0; i < log.count && addresses->count < VB_NVME_MAX_PATHS; i++) {
			if (offers_disks(&log.entries[i]) &&
			    (!nqn || strcmp(log.entries[i].nqn, nqn) == 0))
				add_address(addresses, &log.entries[i]);
		}
	}
	fini(&log);
}
