#include "cli/nvme/disk_faults.h"

#include "cli/command.h"
#include "nvme/target/request.h"
#include "util/log.h"
#include "util/memfd.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

/* Other hosts change the plan and start the clock without a word to us. */
#define LOOK_INTERVAL (10 * VB_MS)

static struct vb_disk_fault_record *record_of(struct vb_disk_faults *faults,
					      const struct vb_fault *fault)
{
	struct vb_disk_fault_record *record = &faults->records[fault->id % VB_FAULT_TALLIES];

	if (record->id != fault->id)
		*record = (struct vb_disk_fault_record){ .id = fault->id };
	return record;
}

static bool is_for_us(const struct vb_disk_faults *faults, const struct vb_fault *fault)
{
	return vb_fault_is_of_disk(fault) && (fault->live || *faults->config->faults) &&
	       (!fault->pid || fault->pid == (uint32_t)getpid());
}

static bool covers(const struct vb_fault *fault, const struct vb_addr *address)
{
	return vb_target_covers(&fault->target,
				&(struct vb_target){ .scope = VB_SCOPE_HOST, .host = *address });
}

static bool covers_any_address(const struct vb_disk_faults *faults, const struct vb_fault *fault)
{
	const struct vb_nvme_subsystem *subsystem = vb_nvme_target_subsystem(faults->target);
	bool found = false;

	for (unsigned i = 0; i < subsystem->port_count; i++)
		found |= covers(fault, &subsystem->ports[i].address.addr);
	for (unsigned i = 0; i < faults->config->device_count; i++)
		found |= covers(fault, &faults->config->devices[i].address);
	return found;
}

static bool matches(const struct vb_fault *fault, const struct vb_nvme_request *request)
{
	static const uint8_t opcodes[] = {
		[VB_DISK_READ] = nvme_cmd_read,	     [VB_DISK_WRITE] = nvme_cmd_write,
		[VB_DISK_FLUSH] = nvme_cmd_flush,    [VB_DISK_WRITE_ZEROES] = nvme_cmd_write_zeroes,
		[VB_DISK_DEALLOCATE] = nvme_cmd_dsm,
	};
	const struct vb_disk_fault *disk = &fault->disk;
	uint32_t nsid = le32toh(request->command.nsid);

	return (disk->command == VB_DISK_ANY ||
		opcodes[disk->command] == request->command.opcode) &&
	       (!disk->nsid || nsid == disk->nsid || nsid == NVME_NSID_ALL) &&
	       (!disk->has_blocks ||
		vb_nvme_request_touches(request, disk->first_block, disk->last_block)) &&
	       covers(fault, &request->sq->local.addr);
}

static void count_hit(struct vb_disk_faults *faults, const struct vb_fault *fault)
{
	atomic_fetch_add(&vb_fabric_tally(&faults->fabric, fault)->hits, 1);
}

/* A reset or a power cut, which the loop carries out. */
static void order(struct vb_disk_faults *faults, const struct vb_fault *fault)
{
	if (fault->kind == VB_FAULT_POWER_CUT && !faults->allows_power_cuts) {
		vb_warn("ignoring a power cut, since this target was started without "
			"--allow-power-cuts");
		return;
	}
	count_hit(faults, fault);
	faults->power_cut_pending |= fault->kind == VB_FAULT_POWER_CUT;
	faults->reset_pending = true;
	vb_eventfd_signal(faults->bell.fd);
}

/* A host retries what is said to be transient, and would otherwise hide the fault. */
static uint16_t with_retry_advice(uint16_t status)
{
	bool transient = vb_nvme_status_is_of_path(status) || status == NVME_SC_NS_NOT_READY ||
			 status == NVME_SC_CMD_INTERRUPTED;

	return transient ? status : status | NVME_SC_DNR;
}

static void strike_command(struct vb_disk_faults *faults, const struct vb_fault *fault,
			   struct vb_nvme_verdict *verdict)
{
	if (fault->kind == VB_FAULT_DISK_RESET || fault->kind == VB_FAULT_POWER_CUT) {
		order(faults, fault);
		return;
	}
	count_hit(faults, fault);
	if (fault->kind == VB_FAULT_DISK_ERROR)
		verdict->status = with_retry_advice(fault->disk.status);
	else if (fault->kind == VB_FAULT_DISK_DELAY)
		verdict->delay += fault->delay;
	else
		verdict->hangs = true;
}

static struct vb_nvme_verdict judge(void *context, const struct vb_nvme_request *request)
{
	struct vb_disk_faults *faults = context;
	const struct vb_moment *moment = &faults->fabric.moment;
	struct vb_nvme_verdict verdict = { 0 };
	bool runs;

	pthread_mutex_lock(&faults->lock);
	runs = faults->file.block && !faults->reset_pending;
	if (runs)
		vb_fabric_update(&faults->fabric, vb_now());
	for (uint32_t i = 0; runs && i < moment->count; i++) {
		const struct vb_fault *fault = moment->entries[i].fault;
		uint64_t number;

		if (!is_for_us(faults, fault) || !matches(fault, request))
			continue;
		number = 1 + atomic_fetch_add(&vb_fabric_tally(&faults->fabric, fault)->seen, 1);
		if (number >= fault->nth && number - fault->nth < fault->count)
			strike_command(faults, fault, &verdict);
	}
	verdict.hangs |= faults->reset_pending;
	pthread_mutex_unlock(&faults->lock);
	return verdict;
}

/* Orders the faults whose time has come since the target started. Returns when to look again. */
static vb_time follow_clock(struct vb_disk_faults *faults, vb_time now)
{
	struct vb_fabric *fabric = &faults->fabric;
	vb_time epoch = vb_load(&fabric->shared->epoch), next = now + LOOK_INTERVAL;
	vb_time t = vb_fabric_update(fabric, now);
	bool any = false;

	for (uint32_t i = 0; i < fabric->plan.fault_count; i++) {
		const struct vb_fault *fault = &fabric->plan.faults[i];
		vb_time began = vb_fault_began(fault, t);

		any |= is_for_us(faults, fault);
		if (epoch == VB_NEVER || !is_for_us(faults, fault) || !fault->disk.timed ||
		    !covers_any_address(faults, fault))
			continue;
		next = now + VB_MIN(next - now, vb_fault_next_change(fault, t) - t);
		if (began == VB_NEVER || epoch + began < faults->opened_at ||
		    record_of(faults, fault)->struck_at == began + 1)
			continue;
		record_of(faults, fault)->struck_at = began + 1;
		order(faults, fault);
	}
	vb_store_release(&vb_nvme_target_subsystem(faults->target)->fault_hook.armed, any);
	return next;
}

/* The lock is let go meanwhile, since the I/O threads must be able to end. */
static void carry_out_pending(struct vb_disk_faults *faults)
{
	bool cut = faults->power_cut_pending;

	if (!faults->reset_pending)
		return;
	pthread_mutex_unlock(&faults->lock);
	vb_nvme_target_reset(faults->target,
			     cut ? "a power cut was injected" : "a reset was injected");
	if (cut) {
		faults->failed |=
			vb_nvme_subsystem_lose_power(vb_nvme_target_subsystem(faults->target)) != 0;
		faults->power_cut_at = vb_now();
	}
	pthread_mutex_lock(&faults->lock);
	faults->reset_pending = faults->power_cut_pending = false;
}

static void look(struct vb_disk_faults *faults)
{
	vb_time next = VB_NEVER;

	pthread_mutex_lock(&faults->lock);
	if (faults->file.block)
		next = follow_clock(faults, vb_now());
	carry_out_pending(faults);
	pthread_mutex_unlock(&faults->lock);
	vb_timer_set(&vb_nvme_target_loop(faults->target)->timers, &faults->timer, next);
}

static struct stat status_of(const struct vb_fabric_file *file)
{
	struct stat status = { 0 };

	if (file->block)
		fstat(file->fd, &status);
	return status;
}

/* On a real device there is no hub, and so no fabric. */
static void follow_hub(struct vb_disk_faults *faults)
{
	struct vb_fabric_file file = { .fd = -1 }, unused;
	struct vb_hub_client *client;

	if (vb_is_preloaded() && vb_hub_client_visit(&client, faults->config) == 0) {
		vb_fabric_file_fetch(&file, client, VB_FAULTS_FETCH);
		vb_hub_client_close(client);
	}
	unused = file;
	pthread_mutex_lock(&faults->lock);
	if (status_of(&file).st_ino != status_of(&faults->file).st_ino) {
		unused = faults->file;
		faults->file = file;
		memset(faults->records, 0, sizeof(faults->records));
		if (file.block)
			vb_fabric_init(&faults->fabric, &file.block->shared);
	}
	pthread_mutex_unlock(&faults->lock);
	if (unused.block)
		vb_fabric_file_close(&unused);
}

void vb_disk_faults_refresh(struct vb_disk_faults *faults)
{
	follow_hub(faults);
	look(faults);
}

static void on_timer(struct vb_timer *timer, vb_time now VB_UNUSED)
{
	struct vb_disk_faults *faults = vb_container_of(timer, struct vb_disk_faults, timer);

	/* The fabric has ended. */
	if (!status_of(&faults->file).st_nlink)
		follow_hub(faults);
	look(faults);
}

static void on_bell(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	eventfd_read(watch->fd, &(eventfd_t){ 0 });
	look(vb_container_of(watch, struct vb_disk_faults, bell));
}

static bool file_cuts_power(const struct vb_disk_faults *faults)
{
	const struct vb_plan *plan = &faults->fabric.plan;

	for (uint32_t i = 0; faults->file.block && i < plan->fault_count; i++) {
		const struct vb_fault *fault = &plan->faults[i];

		if (fault->kind == VB_FAULT_POWER_CUT && !fault->live && is_for_us(faults, fault))
			return true;
	}
	return false;
}

int vb_disk_faults_open(struct vb_disk_faults *faults, struct vb_nvme_target *target,
			const struct vb_config *config, bool allow_power_cuts)
{
	struct vb_nvme_subsystem *subsystem = vb_nvme_target_subsystem(target);
	int err;

	faults->target = target;
	faults->config = config;
	faults->opened_at = vb_now();
	faults->timer.fire = on_timer;
	faults->bell = (struct vb_watch){ eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), on_bell };
	pthread_mutex_init(&faults->lock, NULL);
	if (faults->bell.fd < 0)
		return vb_fail(errno, "cannot make an eventfd");
	subsystem->fault_hook.judge = judge;
	subsystem->fault_hook.context = faults;
	follow_hub(faults);
	faults->allows_power_cuts = allow_power_cuts || file_cuts_power(faults);
	err = faults->allows_power_cuts ? vb_nvme_subsystem_allow_power_cuts(subsystem) : 0;
	if (!err)
		look(faults);
	return err ? err : vb_loop_watch(vb_nvme_target_loop(target), &faults->bell, EPOLLIN);
}

void vb_disk_faults_close(struct vb_disk_faults *faults)
{
	if (faults->file.block)
		vb_fabric_file_close(&faults->file);
	if (faults->bell.fd >= 0)
		close(faults->bell.fd);
}
