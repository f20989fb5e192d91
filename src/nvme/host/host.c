/* The host's I/O: queueing, keep-alive, and carrying on over a new connection. */
#include "nvme/host/session.h"
#include "util/log.h"
#include "util/units.h"

#include <errno.h>
#include <stdlib.h>

#define DEFAULT_DEPTH 32
#define MAX_DEPTH 4096
#define DEFAULT_BUFFER_SIZE (1 << 20)
#define DEFAULT_RECONNECT_MS 60000
#define FIRST_PAUSE (2 * VB_MS)
#define LONGEST_PAUSE (250 * VB_MS)
#define KEEP_ALIVES_PER_TIMEOUT 4
#define MAX_BLOCKS 65536

struct vb_nvme_host {
	struct vb_nvme_session session;
	struct vb_nvme_info info;
	size_t buffer_size;
	struct nvme_dsm_range *ranges; /* one for each command id, in the registered memory */

	struct vb_nvme_io *waiting, *last_waiting; /* yet to be sent */
	struct vb_nvme_io **active;		   /* by command id */
	uint16_t *free_ids;
	uint32_t free_count;
	uint64_t unfinished;

	bool keep_alive_sent;
	vb_time keep_alive_at; /* when the next is due, or the answer to the last is overdue */
	vb_time reconnect_time;
	vb_time give_up_at; /* 0 unless nothing has succeeded since a connection was lost */
	int failure;
};

static vb_time keep_alive_timeout(const struct vb_nvme_host *host)
{
	return host->session.keep_alive_ms * VB_MS;
}

/* Opens the I/O queue of a controller that is enabled. */
static int start_io(struct vb_nvme_host *host)
{
	host->info.depth = VB_MIN(host->info.depth, host->session.max_depth);
	for (host->free_count = 0; host->free_count < host->info.depth; host->free_count++)
		host->free_ids[host->free_count] = (uint16_t)host->free_count;
	host->keep_alive_sent = false;
	host->keep_alive_at = vb_now();
	return vb_nvme_session_open_io(&host->session, host->info.depth);
}

static void destroy(struct vb_nvme_host *host)
{
	vb_nvme_session_fini(&host->session);
	free((void *)host->info.namespaces);
	free(host->active);
	free(host->free_ids);
	free(host);
}

static int open_host(struct vb_nvme_host *host, const struct vb_nvme_options *options,
		     const char *nqn)
{
	uint32_t depth = VB_MIN(options->depth ? options->depth : DEFAULT_DEPTH, MAX_DEPTH);
	size_t ranges_at = vb_align_up(host->buffer_size, sizeof(*host->ranges));
	int err;

	host->active = calloc(depth, sizeof(*host->active));
	host->free_ids = calloc(depth, sizeof(*host->free_ids));
	if (!host->active || !host->free_ids || host->buffer_size > SIZE_MAX / 2)
		return vb_fail(ENOMEM, "cannot make an NVMe host");
	err = vb_nvme_session_init(&host->session, options, nqn,
				   ranges_at + depth * sizeof(*host->ranges));
	if (err)
		return err;
	host->ranges = (struct nvme_dsm_range *)(host->session.path.memory.base + ranges_at);
	err = vb_nvme_session_open(&host->session);
	if (!err)
		err = vb_nvme_session_identify(&host->session, &host->info);
	host->info.depth = depth;
	if (!err)
		err = start_io(host);
	return err ? vb_nvme_session_report(&host->session, err, "cannot connect to") : 0;
}

int vb_nvme_connect(const struct vb_nvme_options *options, struct vb_nvme_host **connected)
{
	char found[NVME_NQN_LENGTH];
	int err = options->nqn ? 0 : vb_nvme_find_subsystem(options, found);
	struct vb_nvme_host *host;

	*connected = NULL;
	if (err)
		return err;
	host = calloc(1, sizeof(*host));
	if (!host)
		return vb_fail(ENOMEM, "cannot make an NVMe host");
	host->buffer_size = options->buffer_size ? options->buffer_size : DEFAULT_BUFFER_SIZE;
	host->reconnect_time =
		(options->reconnect_ms ? options->reconnect_ms : DEFAULT_RECONNECT_MS) * VB_MS;
	err = open_host(host, options, options->nqn ? options->nqn : found);
	if (err)
		destroy(host);
	else
		*connected = host;
	return err;
}

void vb_nvme_disconnect(struct vb_nvme_host *host)
{
	if (!host)
		return;
	if (!host->failure)
		vb_nvme_session_shut_down(&host->session);
	destroy(host);
}

const struct vb_nvme_info *vb_nvme_get_info(const struct vb_nvme_host *host)
{
	return &host->info;
}

static const struct vb_nvme_namespace *find_namespace(const struct vb_nvme_info *info,
						      uint32_t nsid)
{
	for (uint32_t i = 0; i < info->namespace_count; i++) {
		if (info->namespaces[i].id == nsid)
			return &info->namespaces[i];
	}
	return NULL;
}

const struct vb_nvme_namespace *vb_nvme_get_namespace(const struct vb_nvme_host *host,
						      uint32_t nsid)
{
	return find_namespace(&host->info, nsid);
}

void *vb_nvme_buffer(const struct vb_nvme_host *host)
{
	return host->session.path.memory.base;
}

static bool has_data(const struct vb_nvme_io *io)
{
	return io->op == VB_NVME_READ || io->op == VB_NVME_WRITE || io->op == VB_NVME_WRITE_FUA;
}

static int check_io(const struct vb_nvme_host *host, const struct vb_nvme_io *io)
{
	const struct vb_nvme_namespace *ns = find_namespace(&host->info, io->nsid);
	uintptr_t offset = (uintptr_t)io->data - (uintptr_t)vb_nvme_buffer(host);
	uint64_t length;

	if (!ns)
		return vb_fail(ENXIO, "there is no namespace %u", io->nsid);
	if ((unsigned)io->op > VB_NVME_DEALLOCATE)
		return vb_fail(EINVAL, "there is no NVMe operation %d", io->op);
	length = (uint64_t)io->blocks * ns->block_size;
	if (io->op != VB_NVME_FLUSH &&
	    (!io->blocks || (io->op != VB_NVME_DEALLOCATE && io->blocks > MAX_BLOCKS) ||
	     (has_data(io) && length > host->info.max_transfer)))
		return vb_fail(EINVAL, "one command cannot cover %u blocks", io->blocks);
	if (has_data(io) && (offset > host->buffer_size || length > host->buffer_size - offset))
		return vb_fail(EFAULT, "an I/O's data must lie within vb_nvme_buffer");
	return 0;
}

static void enqueue(struct vb_nvme_host *host, struct vb_nvme_io *io)
{
	io->next = NULL;
	*(host->waiting ? &host->last_waiting->next : &host->waiting) = io;
	host->last_waiting = io;
}

int vb_nvme_submit(struct vb_nvme_host *host, struct vb_nvme_io *io)
{
	int err = host->failure ? host->failure : check_io(host, io);

	if (err)
		return err;
	enqueue(host, io);
	host->unfinished++;
	return 0;
}

static void send_io(struct vb_nvme_host *host, const struct vb_nvme_io *io, uint16_t id)
{
	static const uint8_t opcodes[] = {
		[VB_NVME_READ] = nvme_cmd_read,
		[VB_NVME_WRITE] = nvme_cmd_write,
		[VB_NVME_WRITE_FUA] = nvme_cmd_write,
		[VB_NVME_FLUSH] = nvme_cmd_flush,
		[VB_NVME_WRITE_ZEROES] = nvme_cmd_write_zeroes,
		[VB_NVME_DEALLOCATE] = nvme_cmd_dsm,
	};
	struct vb_nvme_link *link = &host->session.io;
	struct vb_nvme_command command = { .opcode = opcodes[io->op],
					   .flags = VB_NVME_FLAGS_SGL,
					   .id = htole16(id),
					   .nsid = htole32(io->nsid) };
	const void *data = has_data(io) ? io->data : NULL;
	uint32_t length = data ? io->blocks * find_namespace(&host->info, io->nsid)->block_size : 0;
	bool in_capsule;

	if (io->op == VB_NVME_DEALLOCATE) {
		host->ranges[id] = (struct nvme_dsm_range){ .nlb = htole32(io->blocks),
							    .slba = htole64(io->lba) };
		data = &host->ranges[id];
		length = sizeof(host->ranges[id]);
		command.cdw11 = htole32(NVME_DSMGMT_AD);
	} else if (io->op != VB_NVME_FLUSH) {
		command.rw.lba = htole64(io->lba);
		command.rw.last_block = htole16((uint16_t)(io->blocks - 1));
		command.rw.control = htole16(io->op == VB_NVME_WRITE_FUA ? NVME_IO_FUA : 0);
	}
	in_capsule = io->op != VB_NVME_READ && length && length <= host->info.capsule_data;
	command.sgl = in_capsule ? vb_nvme_sgl_in_capsule(0, length)
				 : vb_nvme_link_sgl(link, data, length);
	vb_nvme_link_send(link, &command, data, in_capsule ? length : 0);
}

static bool can_send(const struct vb_nvme_host *host)
{
	return host->free_count && host->waiting && vb_nvme_link_can_send(&host->session.io);
}

static int poll_io(struct vb_nvme_host *host, struct vb_nvme_io **done, int most)
{
	struct vb_nvme_completion completions[VB_NVME_LINK_BATCH];
	int count;

	while (can_send(host)) {
		uint16_t id = host->free_ids[--host->free_count];

		host->active[id] = host->waiting;
		host->waiting = host->waiting->next;
		send_io(host, host->active[id], id);
	}
	count = vb_nvme_link_poll(&host->session.io, completions, most);
	for (int i = 0; i < count; i++) {
		uint16_t id = le16toh(completions[i].id);

		/* A target that answers what nobody asked gets a fresh start. */
		if (id >= host->info.depth || !host->active[id]) {
			rdma_disconnect(host->session.io.qp.id);
			return i;
		}
		done[i] = host->active[id];
		done[i]->status = vb_nvme_completion_status(&completions[i]);
		host->active[id] = NULL;
		host->free_ids[host->free_count++] = id;
		host->unfinished--;
		host->give_up_at = 0;
	}
	return count;
}

static int keep_alive(struct vb_nvme_host *host, vb_time now)
{
	struct vb_nvme_link *admin = &host->session.admin;
	struct vb_nvme_completion completion;
	int count;

	if (!host->keep_alive_sent && now >= host->keep_alive_at && vb_nvme_link_can_send(admin)) {
		const struct vb_nvme_command command = { .opcode = nvme_admin_keep_alive,
							 .flags = VB_NVME_FLAGS_SGL,
							 .sgl = vb_nvme_link_sgl(admin, NULL, 0) };

		vb_nvme_link_send(admin, &command, NULL, 0);
		host->keep_alive_sent = true;
		host->keep_alive_at = now + keep_alive_timeout(host);
	}
	if (!host->keep_alive_sent && now < host->keep_alive_at)
		return 0;
	count = vb_nvme_link_poll(admin, &completion, 1);
	if (count == 0 && now >= host->keep_alive_at)
		return vb_nvme_path_fail(admin->path, -ETIMEDOUT, "it answered no Keep Alive in %s",
					 vb_format_duration(keep_alive_timeout(host)).text);
	if (count > 0) {
		/* Counted from when the last was sent: the answer may have lain here for long. */
		host->keep_alive_at -= keep_alive_timeout(host) -
				       keep_alive_timeout(host) / KEEP_ALIVES_PER_TIMEOUT;
		host->keep_alive_sent = false;
		if (!host->unfinished)
			host->give_up_at = 0;
	}
	return VB_MIN(count, 0);
}

/* Unfinished writes must not land on some other disk. */
static int check_same(struct vb_nvme_host *host, const struct vb_nvme_info *now)
{
	struct vb_nvme_path *path = &host->session.path;

	if (now->max_transfer < host->info.max_transfer)
		return vb_nvme_path_fail(path, -ESTALE, "it now takes smaller transfers");
	for (uint32_t i = 0; i < host->info.namespace_count; i++) {
		const struct vb_nvme_namespace *old = &host->info.namespaces[i];
		const struct vb_nvme_namespace *ns = find_namespace(now, old->id);

		if (!ns || ns->block_size != old->block_size ||
		    memcmp(ns->uuid, old->uuid, sizeof(ns->uuid)) != 0 ||
		    memcmp(ns->nguid, old->nguid, sizeof(ns->nguid)) != 0)
			return vb_nvme_path_fail(
				path, -ESTALE, "namespace %u is no longer the same disk", old->id);
	}
	host->info.controller_id = now->controller_id;
	host->info.capsule_data = now->capsule_data;
	return 0;
}

static int reconnect_once(struct vb_nvme_host *host)
{
	struct vb_nvme_info now = { 0 };
	int err = vb_nvme_session_open(&host->session);

	if (!err)
		err = vb_nvme_session_identify(&host->session, &now);
	if (!err)
		err = check_same(host, &now);
	free((void *)now.namespaces);
	if (!err)
		err = start_io(host);
	if (err)
		vb_nvme_session_close(&host->session);
	return err;
}

static void take_back_active(struct vb_nvme_host *host)
{
	for (uint32_t id = 0; id < host->info.depth; id++) {
		if (host->active[id])
			enqueue(host, host->active[id]);
		host->active[id] = NULL;
	}
}

VB_COLD static int reconnect(struct vb_nvme_host *host, int err)
{
	vb_time pause = FIRST_PAUSE;

	vb_nvme_session_close(&host->session);
	take_back_active(host);
	if (host->reconnect_time < 0)
		return vb_nvme_session_report(&host->session, err, "lost the connection to");
	if (!host->give_up_at) {
		vb_nvme_session_report(&host->session, err, "reconnecting to");
		host->give_up_at = vb_now() + host->reconnect_time;
	}
	while (err && err != -ESTALE && vb_now() < host->give_up_at) {
		vb_sleep(pause);
		pause = VB_MIN(2 * pause, LONGEST_PAUSE);
		err = reconnect_once(host);
	}
	if (err)
		return vb_nvme_session_report(&host->session, err, "gave up reconnecting to");
	host->info.reconnects++;
	return 0;
}

static int poll_all(struct vb_nvme_host *host, struct vb_nvme_io **done, int most, vb_time now)
{
	int err = keep_alive(host, now);

	return err ? err : poll_io(host, done, most);
}

static int poll_or_sleep(struct vb_nvme_host *host, struct vb_nvme_io **done, int most,
			 vb_time deadline)
{
	struct vb_nvme_link *const links[] = { &host->session.io, &host->session.admin };
	int count;

	if (vb_nvme_qp_arm(&links[0]->qp) || vb_nvme_qp_arm(&links[1]->qp))
		return vb_nvme_path_fail(&host->session.path, -EIO, "the RDMA device failed");
	count = poll_all(host, done, most, vb_now());
	if (count || can_send(host))
		return count;
	return vb_nvme_link_sleep(links, VB_LEN(links), VB_MIN(deadline, host->keep_alive_at));
}

int vb_nvme_wait(struct vb_nvme_host *host, struct vb_nvme_io **done, int most, int timeout_ms)
{
	vb_time now = vb_now(), idle_since = 0;
	vb_time deadline = timeout_ms >= 0    ? now + timeout_ms * VB_MS
			   : host->unfinished ? VB_NEVER
					      : now;

	if (most <= 0)
		return vb_fail(EINVAL, "vb_nvme_wait needs room for at least one I/O");
	for (; !host->failure; now = vb_now()) {
		int count = poll_all(host, done, most, now);

		if (count == 0 && now >= deadline)
			return 0;
		if (count == 0 && (!host->unfinished || !vb_nvme_keep_polling(&idle_since)))
			count = poll_or_sleep(host, done, most, deadline);
		if (count > 0 || count == -EINTR)
			return VB_MAX(count, 0);
		if (count < 0)
			host->failure = reconnect(host, count);
	}
	return host->failure;
}

int vb_nvme_execute(struct vb_nvme_host *host, struct vb_nvme_io *io)
{
	struct vb_nvme_io *done;
	int result;

	if (host->unfinished && !host->failure)
		return vb_fail(EBUSY, "vb_nvme_execute cannot run while other I/O is unfinished");
	result = vb_nvme_submit(host, io);
	while (result == 0)
		result = vb_nvme_wait(host, &done, 1, -1);
	return result < 0 ? result : io->status;
}
