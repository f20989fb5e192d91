#include "memory/stop.h"

#include "memory/pins.h"
#include "memory/proc.h"
#include "memory/tracer.h"

#include <linux/close_range.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define SHORT_PAUSE (1500 * VB_US)

/* `clone` by the name that sanitizers leave alone. */
int bare_clone(int (*run)(void *), void *stack, int flags, void *argument) __asm__("__clone");

enum stop_method {
	STOP_BY_PTRACE,
	STOP_BY_PTRACE_WITH_CONSENT, /* which Yama asks for */
	STOP_BY_BEING_ALONE,
};

static struct {
	struct vb_stop *stop;
	enum stop_method method;
	int process, caller;
	_Atomic uint32_t may_start;
	enum vb_map_status status;
	alignas(16) char stack[128 * 1024];
} helper;

static _Atomic unsigned long programs_ptracer;

void vb_stop_note_ptracer(unsigned long ptracer)
{
	vb_store(&programs_ptracer, ptracer);
}

bool vb_stop_has_time(const struct vb_stop *stop)
{
	return vb_tracer_now() - stop->began < SHORT_PAUSE;
}

/* If the program has used up its descriptors, the helper does without the program's. */
static void make_room_for_descriptors(void)
{
	int first = vb_proc_open(0, "status"), second = vb_proc_open(0, "status");

	if (first >= 0)
		vb_sys(close, first);
	if (second >= 0)
		vb_sys(close, second);
	if (second == -EMFILE)
		vb_sys(close_range, 0, ~0u, CLOSE_RANGE_UNSHARE);
}

static enum vb_map_status hold_threads(struct vb_stop *stop)
{
	int err;

	if (helper.method == STOP_BY_BEING_ALONE)
		return vb_proc_status(helper.process, "Threads:") == 1 + stop->threads_held
			       ? VB_MAP_MAPPED
			       : VB_MAP_THREADS;
	err = vb_tracer_stop_all(helper.process, helper.caller, stop->patience, &stop->began);
	if (err)
		return err == -EBUSY ? VB_MAP_BUSY : VB_MAP_THREADS;
	return VB_MAP_MAPPED;
}

/* A stop would cut io_uring's and AIO's waits short, so they are looked for beforehand too. */
static bool has_pins(struct vb_stop *stop)
{
	if (vb_pins_among_mappings() ||
	    (!stop->descriptors_seen && vb_pins_among_descriptors(helper.caller)))
		return true;
	stop->descriptors_seen = true;
	return false;
}

static enum vb_map_status run_job(struct vb_stop *stop)
{
	enum vb_map_status status;
	vb_time ended;

	make_room_for_descriptors();
	if (vb_proc_status(0, "Threads:") < 0)
		return VB_MAP_REFUSED;
	if (!stop->despite_pins && has_pins(stop))
		return VB_MAP_PINNED;
	if (stop->before)
		stop->before(stop);
	stop->traced = helper.method != STOP_BY_BEING_ALONE;
	stop->began = vb_tracer_now();
	status = hold_threads(stop);
	if (status == VB_MAP_MAPPED && !stop->despite_pins && vb_pins_among_mappings())
		status = VB_MAP_PINNED;
	if (status == VB_MAP_MAPPED)
		stop->during(stop);
	ended = stop->traced ? vb_tracer_release() : vb_tracer_now();
	if (status != VB_MAP_THREADS)
		stop->pause = ended - stop->began;
	return status;
}

static int run_helper(void *argument VB_UNUSED)
{
	vb_sys(prctl, PR_SET_PDEATHSIG, SIGKILL);
	if (vb_sys(getppid) != helper.process)
		return 0;
	while (!vb_load_acquire(&helper.may_start))
		vb_sys(futex, &helper.may_start, FUTEX_WAIT_PRIVATE, 0, NULL);
	helper.status = run_job(helper.stop);
	return 0;
}

/* False where there is no Yama, and so no point in trying again. */
static bool give_consent(int tracer)
{
	bool given = vb_sys(prctl, PR_SET_PTRACER, tracer) == 0;

	if (given)
		vb_store_release(&helper.may_start, 1);
	else
		vb_sys(kill, tracer, SIGKILL);
	vb_sys(futex, &helper.may_start, FUTEX_WAKE_PRIVATE, 1);
	return given;
}

static enum vb_map_status try_method(enum stop_method method)
{
	/* A caller that cannot be traced is held by the kernel instead. */
	int flags = CLONE_VM | CLONE_FILES | CLONE_FS | CLONE_UNTRACED |
		    (method == STOP_BY_BEING_ALONE ? CLONE_VFORK : 0);
	bool consenting = method == STOP_BY_PTRACE_WITH_CONSENT;
	int child;

	helper.method = method;
	helper.status = VB_MAP_THREADS; /* also if seccomp kills it for trying ptrace */
	vb_store(&helper.may_start, !consenting);
	child = bare_clone(run_helper, helper.stack + sizeof(helper.stack), flags, NULL);
	if (child < 0)
		return VB_MAP_REFUSED;
	consenting = consenting && give_consent(child);
	while (vb_sys(wait4, child, NULL, __WALL, NULL) == -EINTR)
		;
	if (consenting)
		vb_sys(prctl, PR_SET_PTRACER, vb_load(&programs_ptracer));
	return helper.status;
}

enum vb_map_status vb_stop_run(struct vb_stop *stop)
{
	const uint64_t all = UINT64_MAX;
	enum vb_map_status status = VB_MAP_THREADS;
	uint64_t saved = 0;

	helper.stop = stop;
	helper.process = (int)vb_sys(getpid);
	helper.caller = (int)vb_sys(gettid);
	stop->pause = 0;
	vb_sys(rt_sigprocmask, SIG_SETMASK, &all, &saved, sizeof(all));
	if (VB_CAN_STOP_THREADS)
		status = try_method(STOP_BY_PTRACE);
	if (VB_CAN_STOP_THREADS && status == VB_MAP_THREADS &&
	    vb_load(&programs_ptracer) != PR_SET_PTRACER_ANY)
		status = try_method(STOP_BY_PTRACE_WITH_CONSENT);
	if (status == VB_MAP_THREADS)
		status = try_method(STOP_BY_BEING_ALONE);
	vb_sys(rt_sigprocmask, SIG_SETMASK, &saved, NULL, sizeof(all));
	return status;
}
