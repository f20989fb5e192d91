#include "util/std_fds.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool began_without_stderr;

__attribute__((constructor(101))) static void note_stderr(void)
{
	int saved_errno = errno;

	began_without_stderr = fcntl(STDERR_FILENO, F_GETFD) < 0;
	errno = saved_errno;
}

/* Nobody redirects to a descriptor that exec would close. */
bool vb_std_fds_has_stderr(void)
{
	return !began_without_stderr && fcntl(STDERR_FILENO, F_GETFD) == 0;
}

void vb_std_fds_reserve(void)
{
	int saved_errno = errno;

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		long got;

		if (fcntl(fd, F_GETFD) >= 0)
			continue;
		got = syscall(SYS_openat, AT_FDCWD, "/dev/null", O_PATH | O_CLOEXEC);
		if (got < 0)
			got = syscall(SYS_openat, AT_FDCWD, "/", O_PATH | O_CLOEXEC);
		/* Another thread was quicker. */
		if (got > STDERR_FILENO)
			syscall(SYS_close, got);
	}
	errno = saved_errno;
}
