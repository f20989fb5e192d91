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

struct log {
	struct vb_nvme_subsystem_entry *entries;
	int count;
};

/* Returns -EAGAIN if the log changed meanwhile. */
static int read_log(struct vb_nvme_session *session, struct log *log)
{
	struct nvmf_discovery_log before, after;
	int err = read_record(session, 0, &before);
	uint64_t count = le64toh(before.numrec);

	if (err)
		return err;
	if (count > MAX_ENTRIES)
		return vb_nvme_path_fail(&session->path, -E2BIG, "its log has over %d entries",
					 MAX_ENTRIES);
	free(log->entries);
	*log = (struct log){ .entries = calloc(count + 1, sizeof(*log->entries)) };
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

/* Whatever the result, the caller finishes the session and frees the entries. */
static int discover(struct vb_nvme_session *session, const struct vb_nvme_options *options,
		    struct log *log)
{
	int err = vb_nvme_session_init(session, options, VB_NVME_DISCOVERY_NQN, 0);
	int tries = TRIES;

	if (err)
		return err;
	err = vb_nvme_session_open(session);
	if (!err) {
		do
			err = read_log(session, log);
		while (err == -EAGAIN && --tries);
	}
	return err ? vb_nvme_session_report(session, err, "cannot connect to") : 0;
}

int vb_nvme_discover(const struct vb_nvme_options *options,
		     struct vb_nvme_subsystem_entry **entries)
{
	struct vb_nvme_session session;
	struct log log = { 0 };
	int err = discover(&session, options, &log);

	vb_nvme_session_fini(&session);
	if (err)
		free(log.entries);
	*entries = err ? NULL : log.entries;
	return err ? err : log.count;
}

static int choose(const struct vb_nvme_session *session, const struct log *log,
		  char nqn[NVME_NQN_LENGTH])
{
	const struct vb_nvme_endpoint *target = &session->path.target;

	nqn[0] = '\0';
	for (int i = 0; i < log->count; i++) {
		const struct vb_nvme_subsystem_entry *entry = &log->entries[i];

		if (entry->is_discovery || strcmp(entry->transport, "rdma") != 0 ||
		    strtoul(entry->port, NULL, 10) != target->port)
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
		target->text, session->identity.hostnqn);
	return -ENOENT;
}

int vb_nvme_find_subsystem(const struct vb_nvme_options *options, char nqn[NVME_NQN_LENGTH])
{
	struct vb_nvme_session session;
	struct log log = { 0 };
	int err = discover(&session, options, &log);

	if (!err)
		err = choose(&session, &log, nqn);
	free(log.entries);
	vb_nvme_session_fini(&session);
	return err;
}
