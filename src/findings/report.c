#include "findings/report.h"

#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEAD "{\"findings\": ["
#define TAIL "\n]}\n"
/* The blanks leave room for the final count. */
#define COUNT_FORMAT "{\"count\": %20" PRIu64 ","
#define COUNT_BYTES 31

/* The bytes of the file that stand for its two locks. */
enum report_lock {
	WRITING,
	IN_USE,
};

static int lock_byte(int fd, int command, short type, enum report_lock byte)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };
	int result;

	while ((result = fcntl(fd, command, &lock)) < 0 && errno == EINTR)
		;
	return result;
}

/* Unlocks first, since a child that was forked meanwhile shares the lock. */
static void close_report(int fd)
{
	lock_byte(fd, F_OFD_SETLK, F_UNLCK, WRITING);
	close(fd);
}

static int open_report(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);
	struct stat status;

	if (fd < 0)
		return vb_fail(errno, "cannot write the report %s", path);
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)) {
		close(fd);
		vb_warn("the report %s must be a regular file", path);
		return -EINVAL;
	}
	lock_byte(fd, F_OFD_SETLKW, F_WRLCK, WRITING);
	return fd;
}

static int write_at(int fd, const char *path, off_t where, const char *text)
{
	errno = ENOSPC;
	if (pwrite(fd, text, strlen(text), where) == (ssize_t)strlen(text))
		return 0;
	return vb_fail(errno, "cannot write the report %s", path);
}

static bool holds(int fd, off_t where, const char *text)
{
	char found[COUNT_BYTES];

	return pread(fd, found, strlen(text), where) == (ssize_t)strlen(text) &&
	       memcmp(found, text, strlen(text)) == 0;
}

int vb_report_begin(const char *path)
{
	int fd = open_report(path), err = 0;

	if (fd < 0)
		return fd;
	if (lock_byte(fd, F_OFD_SETLK, F_WRLCK, IN_USE) == 0 || errno != EAGAIN)
		err = ftruncate(fd, 0) < 0 ? vb_fail(errno, "cannot empty the report %s", path)
					   : write_at(fd, path, 0, HEAD TAIL);
	lock_byte(fd, F_OFD_SETLK, F_UNLCK, IN_USE);
	close_report(fd);
	return err;
}

/* The descriptor is left open and never used again, so the program may close it. */
void vb_report_join(const char *path)
{
	int fd = open_report(path);

	if (fd < 0)
		return;
	if (lseek(fd, 0, SEEK_END) == 0)
		write_at(fd, path, 0, HEAD TAIL);
	lock_byte(fd, F_OFD_SETLK, F_RDLCK, IN_USE);
	lock_byte(fd, F_OFD_SETLK, F_UNLCK, WRITING);
}

static off_t append(int fd, const char *path, const char *members)
{
	off_t end = lseek(fd, 0, SEEK_END) - (off_t)strlen(TAIL);
	const char *separator = end > (off_t)strlen(HEAD) ? ",\n" : "\n";
	char *text;
	int err;

	if (!holds(fd, 0, HEAD) || !holds(fd, end, TAIL)) {
		vb_warn("%s is no longer a report, so this finding is not added to it", path);
		return -EINVAL;
	}
	if (asprintf(&text, "%s" COUNT_FORMAT " %s}" TAIL, separator, UINT64_C(1), members) < 0)
		return vb_fail(ENOMEM, "cannot write the report %s", path);
	err = write_at(fd, path, end, text);
	if (err && ftruncate(fd, end) == 0)
		write_at(fd, path, end, TAIL);
	free(text);
	return err ? err : end + (off_t)strlen(separator);
}

off_t vb_report_add(const char *path, const char *members)
{
	int fd = open_report(path);
	off_t where = fd < 0 ? fd : append(fd, path, members);

	if (fd >= 0)
		close_report(fd);
	return where;
}

void vb_report_set_count(const char *path, off_t where, uint64_t count)
{
	char old[COUNT_BYTES + 1], new[COUNT_BYTES + 1];
	int fd = open_report(path);

	if (fd < 0)
		return;
	snprintf(old, sizeof(old), COUNT_FORMAT, UINT64_C(1));
	snprintf(new, sizeof(new), COUNT_FORMAT, count);
	if (holds(fd, where, old))
		write_at(fd, path, where, new);
	close_report(fd);
}
