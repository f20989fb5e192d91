#include "verbs/check/libc.h"

#include "verbs/check/backlog.h"
#include "verbs/check/lifetime.h"
#include "verbs/check/quarantine.h"
#include "verbs/check/redirect.h"
#include "verbs/check/schedule.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum libc_call {
	CALL_free,
	CALL_realloc,
	CALL_munmap,
	CALL_mmap,
	CALL_mremap,
	LIBC_CALLS
};

/* What the program would have called, which may be an allocator's or another library's hook. */
static void *originals[LIBC_CALLS];
#define PROGRAMS(name) ((__typeof__(&name))originals[CALL_##name])

/* Not a child of vfork, which has its parent's memory. */
static _Atomic pid_t owner;

static bool is_registered(const void *addr, size_t length)
{
	bool found;

	if (vb_check_inside)
		return false;
	/* Against a signal handler that frees something. */
	vb_check_inside = true;
	found = vb_regions_overlap((uintptr_t)addr, length);
	vb_check_inside = false;
	return found;
}

/* Before the call. If the bytes are registered, this fills in the hole, and `lost` follows. */
static bool losing(struct vb_region_hole *hole, const char *call, const void *addr, size_t length)
{
	int saved_errno = errno;

	if (!is_registered(addr, length) || !vb_check_lock_or_give_up())
		return false;
	*hole = (struct vb_region_hole){ (uintptr_t)addr, length, call, vb_place_here(),
					 vb_regions_serial() };
	vb_lifetime_judge_memory(hole);
	vb_check_unlock();
	errno = saved_errno;
	return true;
}

static void lost(const struct vb_region_hole *hole, bool unmapped)
{
	int saved_errno = errno;

	if (vb_check_lock_or_give_up()) {
		vb_regions_lose(hole, unmapped);
		vb_check_unlock();
	}
	errno = saved_errno;
}

/* An allocator unmaps a large block by a call that we do not see. */
static void freed(const struct vb_region_hole *hole)
{
	uint64_t page = (uint64_t)getpagesize();
	int saved_errno = errno;
	unsigned char resident;
	bool unmapped =
		syscall(SYS_mincore, vb_align_down(hole->addr, page), page, &resident) < 0 &&
		errno == ENOMEM;

	errno = saved_errno;
	lost(hole, unmapped);
}

static void checked_free(void *block)
{
	struct vb_region_hole hole;
	bool matters = block && losing(&hole, "free", block, malloc_usable_size(block));

	if (matters && vb_check_lock_or_give_up()) {
		block = vb_quarantine_exchange(&hole);
		vb_check_unlock();
	}
	PROGRAMS(free)(block);
	if (matters)
		freed(&hole);
}

/* It may move the block, so no request may be using it. */
static void *checked_realloc(void *block, size_t size)
{
	struct vb_region_hole hole;
	bool matters = block && losing(&hole, "realloc", block, malloc_usable_size(block));
	void *moved = PROGRAMS(realloc)(block, size);

	if (matters && (uintptr_t)moved != hole.addr && (moved || !size))
		freed(&hole);
	return moved;
}

static size_t whole_pages(size_t length)
{
	return vb_align_up(length, (uint64_t)getpagesize());
}

static int checked_munmap(void *addr, size_t length)
{
	struct vb_region_hole hole;
	bool matters = losing(&hole, "munmap", addr, whole_pages(length));
	int result = PROGRAMS(munmap)(addr, length);

	if (matters && result == 0)
		lost(&hole, true);
	return result;
}

static void *checked_mmap(void *addr, size_t length, int protection, int flags, int fd,
			  off_t offset)
{
	struct vb_region_hole hole;
	bool matters = (flags & MAP_FIXED) && losing(&hole, "mmap", addr, whole_pages(length));
	void *mapped = PROGRAMS(mmap)(addr, length, protection, flags, fd, offset);

	if (matters && mapped != MAP_FAILED)
		lost(&hole, true);
	return mapped;
}

static void *checked_mremap(void *addr, size_t old_length, size_t new_length, int flags, ...)
{
	bool may_move = (flags & ~MREMAP_MAYMOVE) || (flags && new_length > old_length);
	size_t kept = may_move ? 0 : whole_pages(VB_MIN(old_length, new_length));
	struct vb_region_hole source, target;
	bool source_matters, target_matters;
	void *wanted = NULL, *moved;
	va_list args;

	va_start(args, flags);
	if (flags & ~MREMAP_MAYMOVE)
		wanted = va_arg(args, void *);
	va_end(args);
	source_matters =
		losing(&source, "mremap", (char *)addr + kept, whole_pages(old_length) - kept);
	target_matters = (flags & MREMAP_FIXED) &&
			 losing(&target, "mremap", wanted, whole_pages(new_length));
	moved = PROGRAMS(mremap)(addr, old_length, new_length, flags, wanted);
	if (source_matters && moved != MAP_FAILED && (moved != addr || !may_move))
		lost(&source, true);
	if (target_matters && moved != MAP_FAILED)
		lost(&target, true);
	return moved;
}

static void note_unacknowledged(const struct vb_check_cq *cq)
{
	struct vb_finding note = { .kind = VB_NOTE_UNFINISHED,
				   .place = cq->record.created_at,
				   .place_label = "the CQ was made at" };
	uint32_t taken = vb_cq_of(cq->ibv)->completion_events_taken;

	if (!taken || cq->ibv->comp_events_completed)
		return;
	snprintf(note.text, sizeof(note.text),
		 "none of a CQ's %u events was ever acknowledged, so destroying it would hang",
		 taken);
	vb_finding_report(&note);
}

/* Returns the status to end with. */
static int conclude(int status)
{
	if (vb_load(&owner) != getpid() || !vb_check_lock_or_give_up())
		return status;
	vb_store(&owner, 0);
	vb_backlog_drain_all();
	vb_quarantine_verify(0, UINT64_MAX);
	vb_list_for_each(node, &vb_checker.records) {
		struct vb_check_record *record =
			vb_container_of(node, struct vb_check_record, link);

		if (record->type == VB_CHECK_CQ)
			note_unacknowledged((struct vb_check_cq *)record);
		if (record->type != VB_CHECK_QP)
			continue;
		vb_lifetime_note_unfinished((struct vb_check_qp *)record, "the process ended");
		vb_schedule_release((struct vb_check_qp *)record);
	}
	status = vb_findings_conclude(status);
	vb_check_unlock();
	return status;
}

/* glibc lets a handler call exit again: the remaining handlers run, and the new status counts. */
static void at_exit(int status, void *argument VB_UNUSED)
{
	if (conclude(status) != status)
		exit(VB_EXIT_FINDINGS);
}

static void checked_exit_at_once(int status)
{
	_exit(conclude(status));
}

static void checked_quick_exit(int status)
{
	quick_exit(conclude(status));
}

void vb_libc_watch_exit(void)
{
	on_exit(at_exit, NULL);
}

void vb_libc_own_process(void)
{
	vb_store(&owner, getpid());
}

static struct vb_redirection redirections[] = {
	[CALL_free] = { "free", NULL, checked_free },
	[CALL_realloc] = { "realloc", NULL, checked_realloc },
	[CALL_munmap] = { "munmap", NULL, checked_munmap },
	[CALL_mmap] = { "mmap", NULL, checked_mmap },
	[CALL_mremap] = { "mremap", NULL, checked_mremap },
	{ "mmap64", NULL, checked_mmap },
	{ "_exit", NULL, checked_exit_at_once },
	{ "_Exit", NULL, checked_exit_at_once },
	{ "quick_exit", NULL, checked_quick_exit },
};

static void find_originals(void)
{
	for (size_t i = 0; i < VB_LEN(redirections); i++)
		redirections[i].original = vb_redirect_find(redirections[i].name);
	for (size_t i = 0; i < VB_LEN(originals); i++)
		originals[i] = redirections[i].original;
}

void vb_libc_watch_calls(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_originals);
	vb_redirect(redirections, VB_LEN(redirections));
}
