/* Reading a discovery log. */
#include "nvme/host/session.h"
#include "util/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_ENTRIES 4096
#define TRIES 8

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
	int err = vb_nvme_session_call(session, "Get Log Page", command, size, NULL);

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

/* Returns the number of entries, or -EAGAIN if the log changed meanwhile. */
static int read_log(struct vb_nvme_session *session, struct vb_nvme_subsystem_entry **entries)
{
	struct nvmf_discovery_log before, after;
	int err = read_record(session, 0, &before);
	uint64_t count = le64toh(before.numrec);

	if (err)
		return err;
	if (count > MAX_ENTRIES)
		return vb_nvme_path_fail(&session->path, -E2BIG, "its log has over %d entries",
					 MAX_ENTRIES);
	free(*entries);
	*entries = calloc(count + 1, sizeof(**entries));
	if (!*entries)
		return vb_nvme_path_fail(&session->path, -ENOMEM, "out of memory");
	for (uint64_t i = 0; i < count && !err; i++)
		err = read_entry(session, i, &(*entries)[i]);
	if (!err)
		err = read_record(session, 0, &after);
	if (!err && after.genctr != before.genctr)
		return vb_nvme_path_fail(&session->path, -EAGAIN, "its log keeps changing");
	return err ? err : (int)count;
}

/* Whatever the result, the caller finishes the session. */
static int discover(struct vb_nvme_session *session, const struct vb_nvme_options *options,
		    struct vb_nvme_subsystem_entry **entries)
{
	int result = vb_nvme_session_init(session, options, VB_NVME_DISCOVERY_NQN, 0);

	*entries = NULL;
	if (result)
		return result;
	result = vb_nvme_session_open(session);
	for (int try = 0; result == (try ? -EAGAIN : 0) && try < TRIES; try++)
		result = read_log(session, entries);
	if (result >= 0)
		return result;
	free(*entries);
	*entries = NULL;
	vb_nvme_session_report(session, result, "cannot connect to");
	return result;
}

int vb_nvme_discover(const struct vb_nvme_options *options,
		     struct vb_nvme_subsystem_entry **entries)
{
	struct vb_nvme_session session;
	int result = discover(&session, options, entries);

	vb_nvme_session_fini(&session);
	return result;
}

/* Returns how many different subsystems there are: 0, 1, or 2 for several. */
static int choose(const struct vb_nvme_subsystem_entry *entries, int count, uint16_t port,
		  char nqn[NVME_NQN_LENGTH])
{
	int found = 0;

	for (int i = 0; i < count; i++) {
		if (entries[i].is_discovery || strcmp(entries[i].transport, "rdma") != 0 ||
		    strtoul(entries[i].port, NULL, 10) != port)
			continue;
		if (found && strcmp(nqn, entries[i].nqn) != 0)
			return 2;
		snprintf(nqn, NVME_NQN_LENGTH, "%.255s", entries[i].nqn);
		found = 1;
	}
	return found;
}

int vb_nvme_find_subsystem(const struct vb_nvme_options *options, char nqn[NVME_NQN_LENGTH])
{
	struct vb_nvme_subsystem_entry *entries;
	struct vb_nvme_session session;
	int found = discover(&session, options, &entries);

	if (found >= 0)
		found = choose(entries, found, session.path.target.port, nqn);
	if (found == 0)
		vb_warn("%s offers no subsystem to the host %s; does the target allow that host?",
			session.path.target.text, session.identity.hostnqn);
	if (found > 1)
		vb_warn("%s has several subsystems, so name one by its NQN",
			session.path.target.text);
	free(entries);
	vb_nvme_session_fini(&session);
	return found < 0 ? found : found == 1 ? 0 : found ? -ENOTUNIQ : -ENOENT;
}
