#include "device/faults.h"

#include "device/explain.h"
#include "hub/protocol/faults.h"
#include "util/host_name.h"
#include "util/log.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* What one fault has done in this process. */
struct record {
	uint32_t id;
	uint64_t calls;
	vb_time struck_at; /* on the fabric's clock, plus one */
};

struct vb_faults {
	struct vb_device *device;
	struct vb_fabric_file file; /* changed under both locks */
	ino_t inode;

	/* Under the device's lock. */
	struct vb_fabric for_packets;
	struct vb_timer next_strike;

	struct vb_spin lock;
	struct vb_fabric for_calls;
	bool fails_calls; /* whether the plan in `for_calls` has any such fault */
	struct record records[VB_FAULT_TALLIES];
};

static struct record *record_of(struct vb_faults *faults, const struct vb_fault *fault)
{
	struct record *record = &faults->records[fault->id % VB_FAULT_TALLIES];

	if (record->id != fault->id)
		*record = (struct record){ .id = fault->id };
	return record;
}

static bool is_victim(const struct vb_device *device, const struct vb_fault *fault)
{
	if (!fault->live && !*device->nic.config->faults)
		return false;
	if (fault->target.scope == VB_SCOPE_HOST &&
	    !vb_host_covers(&fault->target.host, &device->nic.config->address))
		return false;
	if (*fault->program &&
	    strncmp(fault->program, program_invocation_short_name, sizeof(fault->program) - 1) != 0)
		return false;
	if (*fault->nic && strcmp(fault->nic, vb_device_name(device)) != 0)
		return false;
	return !fault->pid || fault->pid == (uint32_t)getpid();
}

static void count_hit(struct vb_fabric *fabric, const struct vb_fault *fault)
{
	atomic_fetch_add(&vb_fabric_tally(fabric, fault)->hits, 1);
}

static void break_qps(struct vb_faults *faults, const struct vb_fault *fault)
{
	struct vb_hca *hca = &faults->device->nic.hca;
	uint32_t used = vb_load(&hca->mem_ref.queue_mem->qps_used);

	for (uint32_t slot = 0; slot < used; slot++) {
		struct vb_qp *qp = hca->qps[slot];

		if (!qp || (fault->qpn && fault->qpn != qp->qpn) ||
		    vb_qp_state(qp) == IBV_QPS_RESET || vb_qp_state(qp) == IBV_QPS_ERR)
			continue;
		count_hit(&faults->for_packets, fault);
		vb_qp_break(qp, IBV_EVENT_QP_FATAL);
	}
}

/* Whether the fault has come round, since the device opened, to a time not yet acted on. */
static bool is_due(struct vb_faults *faults, const struct vb_fault *fault, vb_time t, vb_time epoch)
{
	vb_time began = vb_fault_began(fault, t);
	bool due;

	if (began == VB_NEVER || epoch + began < faults->device->opened_at)
		return false;
	vb_spin_lock(&faults->lock);
	due = record_of(faults, fault)->struck_at != began + 1;
	record_of(faults, fault)->struck_at = began + 1;
	vb_spin_unlock(&faults->lock);
	return due;
}

static void strike(struct vb_timer *timer, vb_time now)
{
	struct vb_faults *faults = vb_container_of(timer, struct vb_faults, next_strike);
	struct vb_fabric *fabric = &faults->for_packets;
	vb_time epoch = vb_load(&fabric->shared->epoch);
	vb_time t = vb_fabric_update(fabric, now), next = VB_NEVER;

	for (uint32_t i = 0; epoch != VB_NEVER && i < fabric->plan.fault_count; i++) {
		struct vb_fault fault = fabric->plan.faults[i];

		if (!vb_fault_is_momentary(&fault) || !is_victim(faults->device, &fault))
			continue;
		next = VB_MIN(next, vb_fault_next_change(&fault, t));
		if (vb_load(&faults->device->dead) || !is_due(faults, &fault, t, epoch))
			continue;
		if (fault.kind == VB_FAULT_QP_ERROR) {
			break_qps(faults, &fault);
		} else {
			count_hit(fabric, &fault);
			vb_device_fail(faults->device, "a fatal fault was injected");
		}
	}
	vb_timer_set(&faults->device->nic.loop->timers, timer,
		     next == VB_NEVER ? next : epoch + next);
}

/* Moves to another fabric, or to none if `file` is not open. */
static void adopt(struct vb_faults *faults, struct vb_fabric_file file, ino_t inode)
{
	struct vb_fabric_file old = faults->file;

	vb_spin_lock(&faults->lock);
	faults->file = file;
	faults->inode = inode;
	if (old.block)
		memset(faults->records, 0, sizeof(faults->records));
	if (file.block) {
		vb_fabric_init(&faults->for_packets, &file.block->shared);
		vb_fabric_init(&faults->for_calls, &file.block->shared);
		faults->fails_calls = vb_plan_has_kind(&faults->for_calls.plan, VB_FAULT_FAIL);
	}
	vb_spin_unlock(&faults->lock);

	faults->device->nic.filter.fabric = file.block ? &faults->for_packets : NULL;
	vb_timer_cancel(&faults->device->nic.loop->timers, &faults->next_strike);
	if (old.block)
		vb_fabric_file_close(&old);
}

static struct vb_faults *create(struct vb_device *device)
{
	struct vb_faults *faults = calloc(1, sizeof(*faults));

	if (!faults)
		return NULL;
	faults->device = device;
	faults->next_strike.fire = strike;
	/* Verbs read the pointer with no lock. */
	__atomic_store_n(&device->faults, faults, __ATOMIC_RELEASE);
	return faults;
}

static int follow_hub(struct vb_device *device)
{
	struct vb_fabric_file file = { .fd = -1 };
	struct vb_faults *faults = device->faults;
	struct stat status = { 0 };
	int err;

	device->faults_version = vb_load(&device->nic.host->faults_version);
	err = vb_fabric_file_fetch(&file, device->nic.client, VB_FAULTS_FETCH);
	if (err && (err != -ENOENT || !faults))
		return err == -ENOENT ? 0 : err;
	if (!faults && !(faults = create(device))) {
		vb_fabric_file_close(&file);
		return -ENOMEM;
	}
	if (file.block) {
		fstat(file.fd, &status);
		vb_hub_client_show(device->nic.client, VB_OBSERVER_FABRIC, file.fd);
		/* Only the mapping is needed, and programs close descriptors behind our back. */
		close(file.fd);
		file.fd = -1;
	}
	if (status.st_ino != faults->inode)
		adopt(faults, file, status.st_ino);
	else if (file.block)
		vb_fabric_file_close(&file);
	return 0;
}

int vb_faults_open(struct vb_device *device)
{
	struct vb_fabric *fabric;
	int err;

	device->opened_at = vb_now();
	err = vb_load(&device->nic.host->faults_version) ? follow_hub(device) : 0;
	if (err)
		return vb_fail(-err, "cannot join the fabric");
	fabric = device->nic.filter.fabric;
	if (!fabric)
		return 0;
	if (!fabric->plan.starts_with_traffic)
		vb_fabric_start(fabric, device->opened_at);
	/* Not from here: the device is not whole yet. */
	vb_timer_set(&device->nic.loop->timers, &device->faults->next_strike, device->opened_at);
	return 0;
}

void vb_faults_process_events(struct vb_device *device)
{
	int err;

	if (vb_likely(device->faults_version == vb_load(&device->nic.host->faults_version)))
		return;
	err = follow_hub(device);
	if (err && err != -EIO)
		vb_log_failure(-err, "cannot follow the fabric");
	if (device->nic.filter.fabric)
		strike(&device->faults->next_strike, vb_now());
}

void vb_faults_close(struct vb_device *device)
{
	struct vb_faults *faults = device->faults;

	if (!faults || device->nic.inherited)
		return;
	adopt(faults, (struct vb_fabric_file){ .fd = -1 }, 0);
	vb_fault_filter_flush(&device->nic.filter, vb_now());
	device->faults = NULL;
	free(faults);
}

/* Under `faults->lock`. Every fault counts the call; the first whose turn it is decides. */
static int judge_call(struct vb_faults *faults, const char *verb)
{
	struct vb_fabric *fabric = &faults->for_calls;
	uint32_t version = fabric->version;
	int err = 0;

	if (!faults->fails_calls && vb_load(&fabric->shared->version) == version)
		return 0;
	vb_fabric_update(fabric, vb_now());
	if (fabric->version != version)
		faults->fails_calls = vb_plan_has_kind(&fabric->plan, VB_FAULT_FAIL);
	for (uint32_t i = 0; i < fabric->moment.count; i++) {
		const struct vb_fault *fault = fabric->moment.entries[i].fault;
		uint64_t call;

		if (fault->kind != VB_FAULT_FAIL || strcmp(fault->verb, verb) != 0 ||
		    !is_victim(faults->device, fault))
			continue;
		call = ++record_of(faults, fault)->calls;
		if (!err && call >= fault->nth && call - fault->nth < fault->count) {
			count_hit(fabric, fault);
			err = -fault->error;
		}
	}
	return err;
}

int vb_faults_call(struct vb_device *device, const char *verb)
{
	struct vb_faults *faults = __atomic_load_n(&device->faults, __ATOMIC_ACQUIRE);
	int err;

	/* In a forked child the lock may be held by a thread that is not there. */
	if (device->nic.inherited)
		return 0;
	vb_spin_lock(&faults->lock);
	err = faults->file.block ? judge_call(faults, verb) : 0;
	vb_spin_unlock(&faults->lock);
	if (err)
		vb_debug("%s fails with errno %d, as the fabric's faults say", verb, -err);
	return err;
}
