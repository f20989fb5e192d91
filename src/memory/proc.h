/* Reading /proc with bare system calls, as a job of stop.h must. Errors are negative errnos. */
#pragma once

#include "util/base.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A system call that no hook, wrapper or sanitizer sees, and that is no cancellation point. */
#define vb_sys(name, ...) VB_SYS_PADDED(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define VB_SYS_PADDED(number, a, b, c, d, e, f, ...)                                               \
	vb_sys_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

long vb_sys_call(long number, long a, long b, long c, long d, long e, long f);

/* What follows `prefix` in `text`, or NULL if it does not start so. */
const char *vb_text_after(const char *text, const char *prefix);

/* Passes over blanks, a number in base 10 or 16, and the character behind it. */
uint64_t vb_text_number(const char **text, unsigned base);

/* Opens /proc/THREAD/NAME, or for thread 0 the caller's own. */
int vb_proc_open(int thread, const char *name);

/* Calls `visit` for each line of that file, without its newline, while it returns true. */
int vb_proc_lines(int thread, const char *name, bool (*visit)(const char *line, void *context),
		  void *context);

/* The same for each entry of a folder whose name is a number. */
int vb_proc_numbers(int thread, const char *name,
		    bool (*visit)(int folder, const char *entry, void *context), void *context);

/* The decimal number behind a label, such as "Threads:", in a thread's status. */
int64_t vb_proc_status(int thread, const char *label);

/* 'R', 'S', 'D' and so on, or 'X' if the thread is gone. */
char vb_thread_state(int thread);

/* False if it is stopped, asleep or gone. */
bool vb_thread_is_running(int thread);
