#include "memory/tracer.h"

#include "memory/proc.h"
#include "memory/resume.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <time.h>

#define MOST_THREADS 8192
/* For a thread that needs only a processor to reach its stop. */
#define RUNNABLE_PATIENCE (200 * VB_MS)
/* Nobody is held meanwhile. A thread that is left behind may see its call end early. */
#define RELEASE_PATIENCE (5000 * VB_MS)
#define VFORK_PATIENCE (50 * VB_MS)

enum tracee_state {
	TRACEE_SEIZED,
	TRACEE_STOPPING,
	TRACEE_STOPPED,
	TRACEE_GONE,
};

struct tracee {
	int thread;
	uint8_t state;
	uint8_t signal; /* that it was about to take */
};

static struct {
	int process, err;
	bool releasing;
	uint32_t count, stopping;
	struct tracee tracees[MOST_THREADS];
} tracer;

vb_time vb_tracer_now(void)
{
	struct timespec time = { 0 };

	vb_sys(clock_gettime, CLOCK_MONOTONIC, &time);
	return (vb_time)time.tv_sec * 1000 * VB_MS + (vb_time)time.tv_nsec;
}

static struct tracee *find(long thread)
{
	for (uint32_t i = 0; i < tracer.count; i++) {
		if (tracer.tracees[i].thread == thread)
			return &tracer.tracees[i];
	}
	return NULL;
}

static bool has_exited(int thread)
{
	char state = vb_thread_state(thread);

	return state == 'Z' || state == 'X';
}

static bool seize(int folder VB_UNUSED, const char *entry, void *context VB_UNUSED)
{
	int thread = (int)vb_text_number(&entry, 10);

	/* A /proc of another PID namespace lists strangers. */
	if (find(thread) || vb_sys(tgkill, tracer.process, thread, 0) == -ESRCH)
		return true;
	if (tracer.count < MOST_THREADS && vb_sys(ptrace, PTRACE_SEIZE, thread, 0, 0) == 0)
		tracer.tracees[tracer.count++] = (struct tracee){ .thread = thread };
	else if (!has_exited(thread))
		tracer.err = -EPERM;
	return !tracer.err;
}

static void let_go(struct tracee *tracee)
{
	vb_sys(ptrace, PTRACE_DETACH, tracee->thread, 0, (long)tracee->signal);
	tracee->state = TRACEE_GONE;
}

static void note_status(struct tracee *tracee, int status)
{
	tracer.stopping -= tracee->state == TRACEE_STOPPING;
	tracee->state = WIFSTOPPED(status) ? TRACEE_STOPPED : TRACEE_GONE;
	if (tracee->state == TRACEE_GONE)
		return;
	if (status >> 16 != PTRACE_EVENT_STOP)
		tracee->signal = (uint8_t)WSTOPSIG(status);
	vb_resume_call(tracee->thread);
	if (tracer.releasing)
		let_go(tracee);
}

static void collect_for_a_millisecond(void)
{
	const struct timespec millisecond = { 0, VB_MS };
	const uint64_t child = UINT64_C(1) << (SIGCHLD - 1);
	int status = 0;

	while (tracer.stopping) {
		long thread = vb_sys(wait4, -1, &status, __WALL | WNOHANG, NULL);
		struct tracee *tracee = thread > 0 ? find(thread) : NULL;

		if (tracee)
			note_status(tracee, status);
		else if (vb_sys(rt_sigtimedwait, &child, NULL, &millisecond, sizeof(child)) < 0)
			return;
	}
}

static bool any_is_blocked(void)
{
	for (uint32_t i = 0; i < tracer.count; i++) {
		const struct tracee *tracee = &tracer.tracees[i];
		char state = tracee->state == TRACEE_STOPPING ? vb_thread_state(tracee->thread) : 0;

		if (state == 'D' || state == 'Z')
			return true;
	}
	return false;
}

static int await_stops(vb_time if_blocked, vb_time if_runnable)
{
	vb_time start = vb_tracer_now();

	for (collect_for_a_millisecond(); tracer.stopping; collect_for_a_millisecond()) {
		vb_time waited = vb_tracer_now() - start;

		if (waited >= if_runnable || (waited >= if_blocked && any_is_blocked()))
			return -EBUSY;
	}
	return 0;
}

static void interrupt_seized(void)
{
	for (uint32_t i = 0; i < tracer.count; i++) {
		struct tracee *tracee = &tracer.tracees[i];

		if (tracee->state != TRACEE_SEIZED)
			continue;
		vb_sys(ptrace, PTRACE_INTERRUPT, tracee->thread, 0, 0);
		tracee->state = TRACEE_STOPPING;
		tracer.stopping++;
	}
}

/* The kernel's count also catches a thread that a changing list let slip. */
static bool all_are_held(void)
{
	int64_t held = !find(tracer.process) || find(tracer.process)->state == TRACEE_GONE;

	for (uint32_t i = 0; i < tracer.count; i++)
		held += tracer.tracees[i].state == TRACEE_STOPPED;
	return vb_proc_status(tracer.process, "Threads:") == held;
}

int vb_tracer_stop_all(int process, int member, vb_time patience, vb_time *began)
{
	const uint64_t default_action[4] = { 0 };

	tracer.process = process;
	tracer.err = 0;
	tracer.count = tracer.stopping = 0;
	tracer.releasing = false;
	/* The program may ignore SIGCHLD, which tells us of stops. */
	vb_sys(rt_sigaction, SIGCHLD, default_action, NULL, sizeof(uint64_t));
	/* A thread may make another on its way to the stop. */
	for (int round = 0; round < 16; round++) {
		int err = vb_proc_numbers(process, "task", seize, NULL);

		if (err || tracer.err || !find(member))
			return -EPERM;
		if (round == 0)
			*began = vb_tracer_now();
		interrupt_seized();
		err = await_stops(patience, VB_MAX(patience, RUNNABLE_PATIENCE));
		if (err || all_are_held())
			return err;
	}
	return -EBUSY;
}

vb_time vb_tracer_release(void)
{
	vb_time released;

	tracer.releasing = true;
	for (uint32_t i = 0; i < tracer.count; i++) {
		if (tracer.tracees[i].state == TRACEE_STOPPED)
			let_go(&tracer.tracees[i]);
	}
	released = vb_tracer_now();
	await_stops(VFORK_PATIENCE, RELEASE_PATIENCE);
	return released;
}
