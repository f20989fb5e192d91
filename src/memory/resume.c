/*
 * The tracer sends the thread on a detour through finish_call, which makes the rest of the call
 * and returns to the program with the whole result. The `syscall` instruction leaves its return
 * address in rcx and spoils r11, so the detour may use those two, and keeps all other registers.
 */
#include "memory/resume.h"

#if defined(__x86_64__)

#include "memory/proc.h"

#include <limits.h>
#include <linux/major.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/user.h>
#include <time.h>

/* The kernel's own result for "start again, unless a handler runs; then say EINTR". */
#define RESTART_UNLESS_HANDLED (-514)
#define SECOND 1000000000L

struct step_result {
	long value;
	long flags; /* the processor's, or 0 if a stop cut the call short */
};

long vb_resume_finish(const long *args, long number, long done);
struct step_result vb_resume_step(long number, const long *args);
extern const char vb_resume_waiting[], vb_resume_partial[];
extern const char vb_resume_step_end[], vb_resume_step_waiting[];

#define LABEL(name) ".globl " #name "\n.hidden " #name "\n" #name ":\n"
#define PUSH(reg) "push %" #reg "\n.cfi_adjust_cfa_offset 8\n"
#define POP(reg) "pop %" #reg "\n.cfi_adjust_cfa_offset -8\n"

/*
 * The kernel restarts a call by going back two bytes, which is a short jump. The call frame
 * information lets a thread be cancelled on the way.
 */
// clang-format off
__asm__(".text\n"
	".cfi_startproc\n.cfi_def_cfa %rsp, 0\n.cfi_register %rip, %rcx\n"
	"jmp 1f\n"
	LABEL(vb_resume_waiting)
	"jmp *%rcx\n"
	"1: mov %rax, %r11\nmov $0, %eax\n"
	LABEL(vb_resume_partial)
	"lea -128(%rsp), %rsp\n.cfi_adjust_cfa_offset 128\n"
	PUSH(rcx) ".cfi_rel_offset %rip, 0\n"
	"pushfq\n.cfi_adjust_cfa_offset 8\n"
	PUSH(rbp) ".cfi_rel_offset %rbp, 0\n"
	PUSH(r9) PUSH(r8) PUSH(r10) PUSH(rdx) PUSH(rsi) PUSH(rdi)
	"mov %rsp, %rbp\n.cfi_def_cfa_register %rbp\n"
	"and $-16, %rsp\ncld\nmov %rbp, %rdi\nmov %r11, %rsi\nmov %rax, %rdx\n"
	"call vb_resume_finish\n"
	"mov %rbp, %rsp\n.cfi_def_cfa_register %rsp\n"
	POP(rdi) POP(rsi) POP(rdx) POP(r10) POP(r8) POP(r9)
	POP(rbp) ".cfi_restore %rbp\n"
	"popfq\n.cfi_adjust_cfa_offset -8\n"
	POP(rcx) ".cfi_register %rip, %rcx\n"
	"lea 128(%rsp), %rsp\n.cfi_adjust_cfa_offset -128\n"
	"jmp *%rcx\n"
	".cfi_endproc\n"

	LABEL(vb_resume_step)
	".cfi_startproc\n"
	"mov %rdi, %rax\nmov (%rsi), %rdi\nmov 16(%rsi), %rdx\nmov 24(%rsi), %r10\n"
	"mov 32(%rsi), %r8\nmov 40(%rsi), %r9\nmov 8(%rsi), %rsi\n"
	"syscall\n"
	LABEL(vb_resume_step_end)
	"2: mov %r11, %rdx\nret\n"
	"jmp 3f\n"
	LABEL(vb_resume_step_waiting)
	"jmp 2b\n"
	"3: xor %eax, %eax\nxor %edx, %edx\nret\n"
	".cfi_endproc\n");
// clang-format on

#define STEP(number, ...) vb_resume_step(number, (const long[6]){ __VA_ARGS__ })

static long now(void)
{
	struct timespec time = { 0 };

	STEP(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

/* Nobody knows how long it had waited before the first stop, but later ones cost it nothing. */
static long wait_again(const long *args, long number)
{
	bool in_ms = number == SYS_epoll_wait || number == SYS_epoll_pwait;
	size_t at = number == SYS_rt_sigtimedwait ? 2 : 3;
	const struct timespec *given = in_ms ? NULL : vb_pointer((uint64_t)args[at]);
	long again[6] = { args[0], args[1], args[2], args[3], args[4], args[5] };
	long deadline = -1;
	struct step_result result;
	struct timespec rest;

	if (in_ms && (int)args[at] >= 0)
		deadline = now() + (int)args[at] * (SECOND / 1000);
	else if (given && given->tv_sec < INT_MAX)
		deadline = now() + given->tv_sec * SECOND + given->tv_nsec;
	do {
		long left = deadline - now();

		left = VB_MAX(left, 0);
		rest = (struct timespec){ left / SECOND, left % SECOND };
		if (deadline >= 0)
			again[at] = in_ms ? (left + 999999) / 1000000 : (long)&rest;
		result = vb_resume_step(number, again);
	} while (!result.flags && !result.value);
	return result.value;
}

/* Transfers some of what is left of one buffer, by the kind of call that the program made. */
static struct step_result transfer_some(const long *args, long number, long addr, long length)
{
	switch (number) {
	case SYS_read:
	case SYS_readv:
		return STEP(SYS_read, args[0], addr, length);
	case SYS_getrandom:
		return STEP(number, addr, length, args[2]);
	case SYS_sendfile:
		return STEP(number, args[0], args[1], args[2], length);
	case SYS_sendto:
	case SYS_sendmsg:
		return STEP(SYS_sendto, args[0], addr, length,
			    (args[number == SYS_sendto ? 3 : 2] | MSG_NOSIGNAL) & ~MSG_FASTOPEN);
	case SYS_recvfrom:
	case SYS_recvmsg:
		return STEP(SYS_recvfrom, args[0], addr, length,
			    args[number == SYS_recvfrom ? 3 : 2]);
	default:
		return STEP(SYS_write, args[0], addr, length);
	}
}

static long transfer_rest(const long *args, long number, const struct iovec *iov, size_t count,
			  long done)
{
	for (long skip = done; count; iov++, count--) {
		long length = (long)iov->iov_len;

		while (skip < length) {
			struct step_result result = transfer_some(
				args, number, (long)iov->iov_base + skip, length - skip);

			if (result.value < 0)
				return done;
			done += result.value;
			skip += result.value;
			if (skip < length && result.flags)
				return done;
		}
		skip -= length;
	}
	return done;
}

static bool waits_for_all(long fd, long flags)
{
	socklen_t size = sizeof(int);
	int type = 0;

	if ((flags & (MSG_WAITALL | MSG_PEEK | MSG_DONTWAIT | MSG_OOB)) != MSG_WAITALL)
		return false;
	STEP(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, (long)&type, (long)&size);
	return type == SOCK_STREAM;
}

/* /dev/zero and /dev/urandom, which fill any buffer unless a signal comes. */
static bool is_endless(long fd)
{
	struct stat status;

	status.st_mode = 0;
	status.st_rdev = 0;
	STEP(SYS_fstat, fd, (long)&status);
	return S_ISCHR(status.st_mode) && status.st_rdev >> 8 == MEM_MAJOR;
}

/* Whether the call would have gone on to its buffers' end. */
static bool wants_all(const long *args, long number)
{
	if (number == SYS_read || number == SYS_readv)
		return is_endless(args[0]);
	if (number == SYS_recvfrom || number == SYS_recvmsg)
		return waits_for_all(args[0], args[number == SYS_recvfrom ? 3 : 2]);
	return true;
}

long vb_resume_finish(const long *args, long number, long done)
{
	const struct msghdr *message = vb_pointer((uint64_t)args[1]);
	struct iovec one = { vb_pointer((uint64_t)args[1]), (size_t)args[2] };

	if (!done)
		return wait_again(args, number);
	if (!wants_all(args, number))
		return done;
	if (number == SYS_readv || number == SYS_writev)
		return transfer_rest(args, number, one.iov_base, one.iov_len, done);
	if (number == SYS_sendmsg || number == SYS_recvmsg)
		return transfer_rest(args, number, message->msg_iov, message->msg_iovlen, done);
	if (number == SYS_getrandom)
		one = (struct iovec){ vb_pointer((uint64_t)args[0]), (size_t)args[1] };
	if (number == SYS_sendfile)
		one.iov_len = (size_t)args[3];
	/* Linux's own limit for one call. */
	one.iov_len = VB_MIN(one.iov_len, (size_t)INT_MAX & ~(size_t)4095);
	return transfer_rest(args, number, &one, 1, done);
}

static bool may_end_short(long number)
{
	return number == SYS_read || number == SYS_readv || number == SYS_write ||
	       number == SYS_writev || number == SYS_sendto || number == SYS_sendmsg ||
	       number == SYS_recvfrom || number == SYS_recvmsg || number == SYS_sendfile ||
	       number == SYS_getrandom;
}

static bool has_timeout(long number)
{
	return number == SYS_epoll_wait || number == SYS_epoll_pwait ||
	       number == SYS_epoll_pwait2 || number == SYS_rt_sigtimedwait ||
	       number == SYS_semtimedop;
}

/* Returns whether it changed anything. */
static bool redirect(struct user_regs_struct *regs)
{
	long number = (long)regs->orig_rax, result = (long)regs->rax;
	bool on_detour = regs->rip == (uintptr_t)vb_resume_step_end;

	/* Not in a call; in one by `int $0x80`; or it has not run since the last stop. */
	if (number < 0 || regs->rcx != regs->rip)
		return false;
	if (result == -EINTR && number != SYS_close) {
		regs->rax = (uint64_t)RESTART_UNLESS_HANDLED;
		if (on_detour)
			regs->rip = (uintptr_t)vb_resume_step_waiting;
		else if (has_timeout(number))
			regs->rip = (uintptr_t)vb_resume_waiting;
		return true;
	}
	if (result <= 0 || !may_end_short(number))
		return false;
	regs->r11 = on_detour ? 0 : (uint64_t)number;
	if (!on_detour)
		regs->rip = (uintptr_t)vb_resume_partial;
	return true;
}

void vb_resume_call(int thread)
{
	struct user_regs_struct regs = { 0 };

	if (vb_sys(ptrace, PTRACE_GETREGS, thread, 0, &regs) == 0 && redirect(&regs))
		vb_sys(ptrace, PTRACE_SETREGS, thread, 0, &regs);
}

#else

void vb_resume_call(int thread VB_UNUSED)
{
}

#endif
