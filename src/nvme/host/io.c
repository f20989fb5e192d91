/* The host's I/O: queueing it, sending it by the right path, and sending it again. */
#include "nvme/host/host.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/units.h"

#include <errno.h>
#include <sys/eventfd.h>

#define MAX_BLOCKS 65536
/* How often the paths are looked after while I/O keeps the host from sleeping. */
#define TEND_INTERVAL (500 * VB_US)
/* Of a command that times out, or that its path refuses. Meanwhile its `status` counts them. */
#define MAX_ATTEMPTS 5
/* However impatient the caller, one path may close a moment before the next one opens. */
#define LEAST_PARKING_TIME VB_SECOND

static void append(struct vb_nvme_io_list *list, struct vb_nvme_io *io)
{
	io->next = NULL;
	*(list->first ? &list->last->next : &list->first) = io;
	list->last = io;
}

static struct vb_nvme_io *take_first(struct vb_nvme_io_list *list)
{
	struct vb_nvme_io *io = list->first;

	list->first = io->next;
	return io;
}

static bool has_data(const struct vb_nvme_io *io)
{
	return io->op == VB_NVME_READ || io->op == VB_NVME_WRITE || io->op == VB_NVME_WRITE_FUA;
}

static bool changes_disk(const struct vb_nvme_io *io)
{
	return io->op != VB_NVME_READ && io->op != VB_NVME_FLUSH;
}

static size_t namespace_index(const struct vb_nvme_host *host, const struct vb_nvme_io *io)
{
	return (size_t)(vb_nvme_info_find(&host->paths.info, io->nsid) -
			host->paths.info.namespaces);
}

static int check_io(const struct vb_nvme_host *host, const struct vb_nvme_io *io)
{
	const struct vb_nvme_namespace *ns = vb_nvme_info_find(&host->paths.info, io->nsid);
	uintptr_t offset = (uintptr_t)io->data - (uintptr_t)host->memory.base;
	uint64_t length;

	if (!ns)
		return vb_fail(ENXIO, "there is no namespace %u", io->nsid);
	if ((unsigned)io->op > VB_NVME_WRITE_ZEROES_SPARSE)
		return vb_fail(EINVAL, "there is no NVMe operation %d", io->op);
	length = (uint64_t)io->blocks * ns->block_size;
	if (io->op != VB_NVME_FLUSH &&
	    (!io->blocks || (io->op != VB_NVME_DEALLOCATE && io->blocks > MAX_BLOCKS) ||
	     (has_data(io) && length > host->paths.info.max_transfer)))
		return vb_fail(EINVAL, "one command cannot cover %u blocks", io->blocks);
	if (has_data(io) && (offset > host->buffer_size || length > host->buffer_size - offset))
		return vb_fail(EFAULT, "an I/O's data must lie within vb_nvme_buffer");
	return 0;
}

int vb_nvme_submit(struct vb_nvme_host *host, struct vb_nvme_io *io)
{
	int err = host->paths.failure ? host->paths.failure : check_io(host, io);

	if (err)
		return err;
	io->status = 0;
	append(&host->waiting, io);
	host->unfinished++;
	return 0;
}

static void send_io(struct vb_nvme_host *host, uint16_t id, uint32_t block_size)
{
	static const uint8_t opcodes[] = {
		[VB_NVME_READ] = nvme_cmd_read,
		[VB_NVME_WRITE] = nvme_cmd_write,
		[VB_NVME_WRITE_FUA] = nvme_cmd_write,
		[VB_NVME_FLUSH] = nvme_cmd_flush,
		[VB_NVME_WRITE_ZEROES] = nvme_cmd_write_zeroes,
		[VB_NVME_DEALLOCATE] = nvme_cmd_dsm,
		[VB_NVME_WRITE_ZEROES_SPARSE] = nvme_cmd_write_zeroes,
	};
	struct vb_nvme_session *session = &host->tags[id].ctrl->session;
	const struct vb_nvme_io *io = host->tags[id].io;
	struct vb_nvme_command command = { .opcode = opcodes[io->op],
					   .flags = VB_NVME_FLAGS_SGL,
					   .id = htole16(id),
					   .nsid = htole32(io->nsid) };
	const void *data = has_data(io) ? io->data : NULL;
	uint32_t length = data ? io->blocks * block_size : 0;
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
		command.rw.control = htole16(io->op == VB_NVME_WRITE_FUA	     ? NVME_IO_FUA
					     : io->op == VB_NVME_WRITE_ZEROES_SPARSE ? NVME_IO_DEAC
										     : 0);
	}
	in_capsule = io->op != VB_NVME_READ && length && length <= session->found.info.capsule_data;
	command.sgl = in_capsule ? vb_nvme_sgl_in_capsule(0, length)
				 : vb_nvme_link_sgl(&session->io, data, length);
	vb_nvme_link_send(&session->io, &command, data, in_capsule ? length : 0);
}

static void start(struct vb_nvme_host *host, struct vb_nvme_ctrl *ctrl, size_t index, vb_time now)
{
	uint16_t id = host->free_tags[--host->free_count];
	struct vb_nvme_io *io = take_first(&host->waiting);

	host->tags[id] = (struct vb_nvme_tag){ io, ctrl, now };
	if (ctrl->in_flight++ == 0)
		ctrl->progress_at = now;
	ctrl->writes_in_flight += changes_disk(io);
	send_io(host, id, host->paths.info.namespaces[index].block_size);
}

static struct vb_nvme_io *free_tag(struct vb_nvme_host *host, uint32_t id)
{
	struct vb_nvme_io *io = host->tags[id].io;

	host->tags[id].io = NULL;
	host->free_tags[host->free_count++] = (uint16_t)id;
	return io;
}

static void fail(struct vb_nvme_host *host, struct vb_nvme_io *io, uint16_t status)
{
	io->status = status;
	append(&host->failed, io);
}

/* Takes back what lost paths had, and gives what was parked another chance. */
VB_COLD static void follow_paths(struct vb_nvme_host *host)
{
	host->paths.changed = false;
	for (uint32_t id = 0; id < host->tag_count; id++) {
		if (host->tags[id].io && host->tags[id].ctrl->abandoned)
			append(&host->parked, free_tag(host, id));
	}
	for (unsigned i = 0; i < host->paths.count; i++)
		host->paths.ctrls[i].abandoned = false;
	if (!host->parked.first)
		return;
	host->parked.last->next = host->waiting.first;
	if (host->waiting.first)
		host->parked.last = host->waiting.last;
	host->waiting = host->parked;
	host->parked.first = NULL;
}

/* Returns true if it stopped for want of room in a send queue, which only polling makes. */
static bool dispatch(struct vb_nvme_host *host, vb_time now)
{
	while (host->waiting.first) {
		const struct vb_nvme_io *io = host->waiting.first;
		size_t index = namespace_index(host, io);
		struct vb_nvme_ctrl *ctrl = vb_nvme_multipath_route(&host->paths, index);

		/* Even a write that is given up must not land after its caller has been told. */
		if (vb_unlikely(!ctrl || (host->paths.in_doubt && changes_disk(io))))
			append(&host->parked, take_first(&host->waiting));
		else if (vb_unlikely(io->status >= MAX_ATTEMPTS))
			fail(host, take_first(&host->waiting),
			     VB_NVME_PATH(NVME_SC_CMD_ABORTED_BY_HOST));
		else if (!host->free_count || ctrl->in_flight == ctrl->session.depth)
			break;
		else if (!vb_nvme_link_can_send(&ctrl->session.io))
			return true;
		else
			start(host, ctrl, index, now);
	}
	return false;
}

/* Returns the I/O if it has finished. */
static struct vb_nvme_io *complete(struct vb_nvme_host *host, uint16_t id, uint16_t status)
{
	struct vb_nvme_ctrl *ctrl = host->tags[id].ctrl;
	struct vb_nvme_io *io = free_tag(host, id);

	ctrl->in_flight--;
	ctrl->writes_in_flight -= changes_disk(io);
	if (vb_unlikely(vb_nvme_status_is_of_path(status)) && ++io->status < MAX_ATTEMPTS) {
		vb_nvme_multipath_avoid(&host->paths, ctrl, namespace_index(host, io));
		append(&host->waiting, io);
		return NULL;
	}
	io->status = status;
	return io;
}

/* Sets `*drained` to false if there may be more. */
static int collect(struct vb_nvme_host *host, struct vb_nvme_ctrl *ctrl, struct vb_nvme_io **done,
		   int most, bool *drained)
{
	struct vb_nvme_completion completions[VB_NVME_LINK_BATCH];
	int count = vb_nvme_link_poll(&ctrl->session.io, completions, most), finished = 0;

	*drained &= count == 0;
	for (int i = 0; i < count; i++) {
		uint16_t id = le16toh(completions[i].id);

		if (id >= host->tag_count || !host->tags[id].io || host->tags[id].ctrl != ctrl) {
			count = vb_nvme_path_fail(&ctrl->session.path, -EPROTO,
						  "it answered a command that was not sent");
			break;
		}
		done[finished] = complete(host, id, vb_nvme_completion_status(&completions[i]));
		finished += done[finished] != NULL;
	}
	if (vb_unlikely(count < 0))
		vb_nvme_multipath_lose(&host->paths, ctrl, count);
	return finished;
}

/* The only way to take a command back is to end its controller. */
VB_COLD static void check_timeouts(struct vb_nvme_host *host, vb_time now)
{
	host->first_timeout_at = now + host->io_timeout;
	for (uint32_t id = 0; id < host->tag_count; id++) {
		struct vb_nvme_tag *tag = &host->tags[id];

		if (!tag->io)
			continue;
		if (now < tag->sent_at + host->io_timeout) {
			host->first_timeout_at =
				VB_MIN(host->first_timeout_at, tag->sent_at + host->io_timeout);
			continue;
		}
		tag->io->status++;
		if (!vb_nvme_ctrl_is_live(tag->ctrl))
			continue;
		host->paths.give_up_at = 0;
		vb_nvme_multipath_lose(
			&host->paths, tag->ctrl,
			vb_nvme_path_fail(&tag->ctrl->session.path, -ETIMEDOUT,
					  "a command did not complete in %s",
					  vb_format_duration(host->io_timeout).text));
	}
}

/* Fails what no live path has let through for too long. Returns when to look again. */
static vb_time check_parked(struct vb_nvme_host *host, vb_time now)
{
	vb_time patience = VB_MAX(host->paths.reconnect_time, LEAST_PARKING_TIME);

	if (vb_likely(!host->parked.first) || host->paths.in_doubt ||
	    !vb_nvme_multipath_is_connected(&host->paths)) {
		host->parked_since = 0;
		return VB_NEVER;
	}
	if (!host->parked_since)
		host->parked_since = now;
	if (now < host->parked_since + patience)
		return host->parked_since + patience;
	while (host->parked.first)
		fail(host, take_first(&host->parked), VB_NVME_PATH(NVME_SC_ANA_INACCESSIBLE));
	return now;
}

/* Sends and collects. Sets `*next` to when it must be called again, even if nothing comes. */
static int exchange(struct vb_nvme_host *host, struct vb_nvme_io **done, int most, vb_time now,
		    vb_time *next)
{
	bool drained = true, starved;
	int count = 0;

	if (vb_unlikely(host->paths.changed))
		follow_paths(host);
	starved = dispatch(host, now);
	*next = check_parked(host, now);
	for (unsigned i = 0; i < host->paths.count; i++) {
		struct vb_nvme_ctrl *ctrl = &host->paths.ctrls[i];
		int finished;

		if (!vb_nvme_ctrl_is_live(ctrl) || (!ctrl->in_flight && !starved))
			continue;
		finished = collect(host, ctrl, done + count, most - count, &drained);
		count += finished;
		if (finished)
			ctrl->progress_at = now;
	}
	if (count)
		host->paths.give_up_at = 0;
	while (vb_unlikely(host->failed.first) && count < most)
		done[count++] = take_first(&host->failed);
	if (vb_unlikely(now >= host->first_timeout_at) && drained)
		check_timeouts(host, now);
	if (host->free_count < host->tag_count)
		*next = VB_MIN(*next, host->first_timeout_at);
	if (!drained || starved || host->paths.changed)
		*next = VB_MIN(*next, now + (starved && drained ? TEND_INTERVAL : 0));
	host->unfinished -= (uint64_t)count;
	return count;
}

static void arm(struct vb_nvme_host *host)
{
	for (unsigned i = 0; i < host->paths.count; i++) {
		struct vb_nvme_ctrl *ctrl = &host->paths.ctrls[i];
		int err = vb_nvme_ctrl_is_live(ctrl) ? vb_nvme_link_arm(&ctrl->session.io) : 0;

		if (err)
			vb_nvme_multipath_lose(&host->paths, ctrl, err);
	}
}

/* An idle host has no I/O to show that its new connection works. */
static int tend(struct vb_nvme_host *host, vb_time deadline, int wake_fd)
{
	int result = vb_nvme_multipath_tend(&host->paths, deadline, wake_fd);

	if (!host->unfinished && vb_nvme_multipath_is_connected(&host->paths))
		host->paths.give_up_at = 0;
	return result;
}

static void tend_if_due(struct vb_nvme_host *host, vb_time now)
{
	if (now < host->tend_at)
		return;
	host->tend_at = now + TEND_INTERVAL;
	tend(host, 0, -1);
}

void vb_nvme_wake(struct vb_nvme_host *host)
{
	/* Both are sequentially consistent, as are their opposites in `sleep_until`. */
	if (!atomic_exchange(&host->woken, true) && atomic_load(&host->sleeping))
		vb_eventfd_signal(host->wake_fd);
}

static int sleep_until(struct vb_nvme_host *host, vb_time deadline)
{
	int result = 0;

	atomic_store(&host->sleeping, true);
	if (!atomic_load(&host->woken))
		result = tend(host, deadline, host->wake_fd);
	atomic_store(&host->sleeping, false);
	if (result > 0)
		eventfd_read(host->wake_fd, &(eventfd_t){ 0 });
	host->tend_at = vb_now() + TEND_INTERVAL;
	return VB_MIN(result, 0);
}

/* While no path is live, the caller's deadline does not count. */
static int exchange_or_sleep(struct vb_nvme_host *host, struct vb_nvme_io **done, int most,
			     vb_time deadline)
{
	vb_time next;
	int count;

	arm(host);
	count = exchange(host, done, most, vb_now(), &next);
	if (count || host->paths.failure)
		return count;
	return sleep_until(
		host, vb_nvme_multipath_is_connected(&host->paths) ? VB_MIN(deadline, next) : next);
}

int vb_nvme_wait(struct vb_nvme_host *host, struct vb_nvme_io **done, int most, int timeout_ms)
{
	vb_time now = vb_now(), idle_since = 0, next;
	vb_time deadline = timeout_ms >= 0    ? now + timeout_ms * VB_MS
			   : host->unfinished ? VB_NEVER
					      : now;

	if (most <= 0)
		return vb_fail(EINVAL, "vb_nvme_wait needs room for at least one I/O");
	for (; !host->paths.failure; now = vb_now()) {
		int count;

		tend_if_due(host, now);
		count = exchange(host, done, most, now, &next);
		if (count)
			return count;
		if ((vb_load(&host->woken) && atomic_exchange(&host->woken, false)) ||
		    (now >= deadline && vb_nvme_multipath_is_connected(&host->paths)))
			break;
		if (host->free_count == host->tag_count || !vb_nvme_keep_polling(&idle_since))
			count = host->paths.failure ? 0
						    : exchange_or_sleep(host, done, most, deadline);
		if (count)
			return VB_MAX(count, 0);
	}
	return host->paths.failure;
}

int vb_nvme_turn(struct vb_nvme_host *host, struct vb_nvme_io **done, int most, int sleep_fd)
{
	vb_time now = vb_now(), next;
	int count;

	if (host->paths.failure)
		return host->paths.failure;
	tend_if_due(host, now);
	if (sleep_fd >= 0)
		arm(host);
	count = exchange(host, done, most, now, &next);
	if (!count && sleep_fd >= 0 && !host->paths.failure) {
		tend(host, next, sleep_fd);
		host->tend_at = vb_now() + TEND_INTERVAL;
	}
	return count ? count : host->paths.failure;
}

int vb_nvme_execute(struct vb_nvme_host *host, struct vb_nvme_io *io)
{
	struct vb_nvme_io *done;
	int result;

	if (host->unfinished && !host->paths.failure)
		return vb_fail(EBUSY, "vb_nvme_execute cannot run while other I/O is unfinished");
	result = vb_nvme_submit(host, io);
	while (result == 0)
		result = vb_nvme_wait(host, &done, 1, -1);
	return result < 0 ? result : io->status;
}
