#include "util/log.h"

#include "util/std_fds.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

enum level {
	LEVEL_UNREAD,
	LEVEL_OFF,
	LEVEL_WARN,
	LEVEL_DEBUG,
};

static _Atomic enum level chosen_level;

static enum level current_level(void)
{

	if (vb_load(&chosen_level) == LEVEL_UNREAD) {
		const char *text = getenv("VERBENA_LOG");

		if (text && strcasecmp(text, "off") == 0)
			vb_store(&chosen_level, LEVEL_OFF);
		else if (text && strcasecmp(text, "debug") == 0)
			vb_store(&chosen_level, LEVEL_DEBUG);
		else
			vb_store(&chosen_level, LEVEL_WARN);
	}
	return vb_load(&chosen_level);
}

void vb_log_never_off(void)
{
	vb_store(&chosen_level, VB_MAX(current_level(), LEVEL_WARN));
}

static const char *remedy(int err)
{
	return err == EMFILE ? "; raise 'ulimit -n'" : err == EFBIG ? "; see 'ulimit -f'" : "";
}

VB_PRINTF(3, 0) static void emit(enum level level, int err, const char *format, va_list args)
{
	char text[768], reason[96], line[sizeof(text) + sizeof(reason) + 40];
	int saved_errno = errno;
	int length;

	if (current_level() < level)
		return;
	vsnprintf(text, sizeof(text), format, args);
	length = snprintf(line, sizeof(line), "verbena: %s%s%.95s%s\n", text, err ? ": " : "",
			  err ? strerror_r(err, reason, sizeof(reason)) : "", remedy(err));
	if (vb_std_fds_has_stderr())
		syscall(SYS_write, STDERR_FILENO, line, (size_t)length);
	errno = saved_errno;
}

int vb_log_failure(int err, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	emit(LEVEL_WARN, err, format, args);
	va_end(args);
	return err;
}

void vb_log_refusal(int err, const char *format, ...)
{
	static const char *_Atomic latest;
	bool is_news = err == ENOMEM && atomic_exchange(&latest, format) != format;
	va_list args;

	va_start(args, format);
	emit(is_news ? LEVEL_WARN : LEVEL_DEBUG, 0, format, args);
	va_end(args);
}

void vb_warn(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	emit(LEVEL_WARN, 0, format, args);
	va_end(args);
}

void vb_debug(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	emit(LEVEL_DEBUG, 0, format, args);
	va_end(args);
}
