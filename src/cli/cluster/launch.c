#include "cli/cluster/launch.h"

#include "util/log.h"
#include "util/memfd.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE((1 + VB_LAUNCH_MAX_FDS) * sizeof(int))];
};

static int list_inherited_fds(struct vb_launch_header *header)
{
	DIR *folder = opendir("/proc/self/fd");

	if (!folder)
		return vb_fail(errno, "cannot list /proc/self/fd");
	for (struct dirent *entry; (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (*entry->d_name != '.' && fcntl(fd, F_GETFD) == 0 &&
		    header->fd_count++ < VB_LAUNCH_MAX_FDS)
			header->fd_numbers[header->fd_count - 1] = fd;
	}
	closedir(folder);
	if (header->fd_count > VB_LAUNCH_MAX_FDS)
		return vb_fail(EMFILE, "cannot pass more than %d descriptors to a host",
			       VB_LAUNCH_MAX_FDS);
	return 0;
}

static void describe_process(struct vb_launch_header *header)
{
	struct sigaction action;

	for (int number = 1; number < NSIG; number++)
		if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			sigaddset(&header->ignored, number);
	for (int resource = 0; resource < RLIM_NLIMITS; resource++)
		getrlimit(resource, &header->limits[resource]);
	sched_getaffinity(0, sizeof(header->processors), &header->processors);
	header->umask = umask(0);
	umask(header->umask);
}

static bool write_strings(int fd, char *const *strings, uint32_t *count)
{
	for (*count = 0; strings[*count]; ++*count)
		if (dprintf(fd, "%s%c", strings[*count], '\0') < 0)
			return false;
	return true;
}

/* Returns the file of strings. */
static int pack_strings(struct vb_launch_header *header, char **argv)
{
	char *directory = getcwd(NULL, 0);
	uint32_t one;
	int fd;

	if (!directory)
		return vb_fail(errno, "cannot find the working directory");
	fd = vb_memfd_create("verbena-request", 0);
	if (fd >= 0 && !(write_strings(fd, (char *[]){ directory, NULL }, &one) &&
			 write_strings(fd, argv, &header->argument_count) &&
			 write_strings(fd, environ, &header->variable_count))) {
		close(fd);
		fd = -ENOSPC;
	}
	free(directory);
	return fd < 0 ? vb_fail(-fd, "cannot pass on the command line") : fd;
}

int vb_launch_send(int socket_fd, char **argv, const sigset_t *blocked, bool keeps_terminal)
{
	struct vb_launch_header header = { .keeps_terminal = keeps_terminal, .blocked = *blocked };
	struct iovec part = { &header, sizeof(header) };
	union rights rights = { .header = { .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights };
	int err = list_inherited_fds(&header), strings_fd = err ? err : pack_strings(&header, argv);
	size_t fd_bytes = header.fd_count * sizeof(int);

	if (strings_fd < 0)
		return strings_fd;
	describe_process(&header);
	memcpy(rights.bytes + CMSG_LEN(0), &strings_fd, sizeof(int));
	memcpy(rights.bytes + CMSG_LEN(sizeof(int)), header.fd_numbers, fd_bytes);
	rights.header.cmsg_len = CMSG_LEN(sizeof(int) + fd_bytes);
	message.msg_controllen = CMSG_SPACE(sizeof(int) + fd_bytes);
	if (sendmsg(socket_fd, &message, MSG_NOSIGNAL) < 0)
		err = vb_fail(errno, "cannot ask the host to run '%s'", argv[0]);
	close(strings_fd);
	return err;
}

/* Returns a list that ends with NULL, of the `count` strings at `*next`; NULL if they are not
 * there. */
static char **take_strings(char **next, const char *end, uint32_t count)
{
	char **list = calloc((size_t)count + 1, sizeof(*list));

	for (uint32_t i = 0; list && i < count; i++) {
		char *last = memchr(*next, '\0', (size_t)(end - *next));

		if (!last) {
			free(list);
			return NULL;
		}
		list[i] = *next;
		*next = last + 1;
	}
	return list;
}

static bool unpack_strings(struct vb_launch *request, int fd)
{
	size_t size = (size_t)lseek(fd, 0, SEEK_END);
	char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0), *next = start;

	close(fd);
	if (start == MAP_FAILED)
		return false;
	request->argv = take_strings(&next, start + size, 1 + request->header.argument_count);
	request->environment = take_strings(&next, start + size, request->header.variable_count);
	if (!request->argv || !request->environment)
		return false;
	request->directory = *request->argv++;
	return *request->argv;
}

bool vb_launch_receive(int socket_fd, struct vb_launch *request)
{
	struct vb_launch_header *header = &request->header;
	struct iovec part = { header, sizeof(*header) };
	union rights rights = { .bytes = { 0 } };
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };
	int strings_fd;

	if (recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC) != sizeof(*header) ||
	    header->fd_count > VB_LAUNCH_MAX_FDS ||
	    rights.header.cmsg_len != CMSG_LEN((1 + header->fd_count) * sizeof(int)))
		return false;
	memcpy(&strings_fd, rights.bytes + CMSG_LEN(0), sizeof(int));
	memcpy(request->fds, rights.bytes + CMSG_LEN(sizeof(int)), header->fd_count * sizeof(int));
	return unpack_strings(request, strings_fd);
}

/* A descriptor may have arrived under the number that another is to get, which then steps aside. */
static bool adopt_fds(const struct vb_launch *request)
{
	const struct vb_launch_header *header = &request->header;
	int fds[VB_LAUNCH_MAX_FDS];

	memcpy(fds, request->fds, sizeof(fds));
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		fcntl(fd, F_SETFD, FD_CLOEXEC);
	for (uint32_t i = 0; i < header->fd_count; i++) {
		int number = header->fd_numbers[i];

		for (uint32_t later = i + 1; later < header->fd_count; later++)
			if (fds[later] == number)
				fds[later] = fcntl(number, F_DUPFD_CLOEXEC, 0);
		if (dup2(fds[i], number) < 0 || fcntl(number, F_SETFD, 0) < 0)
			return false;
	}
	return true;
}

/* After su or sudo, the directory that we are in may have a path that is closed to us. */
static bool enter_directory(const char *path)
{
	char here[PATH_MAX];
	int err = chdir(path) < 0 ? errno : 0;

	if (!err || (getcwd(here, sizeof(here)) && strcmp(here, path) == 0))
		return true;
	vb_log_failure(err, "cannot enter %s", path);
	return false;
}

bool vb_launch_adopt(const struct vb_launch *request)
{
	const struct vb_launch_header *header = &request->header;

	if (!adopt_fds(request)) {
		vb_log_failure(errno, "cannot take over the caller's descriptors");
		return false;
	}
	if (!enter_directory(request->directory))
		return false;
	environ = request->environment;
	umask(header->umask);
	sched_setaffinity(0, sizeof(header->processors), &header->processors);
	for (int resource = 0; resource < RLIM_NLIMITS; resource++)
		setrlimit(resource, &header->limits[resource]);
	for (int number = 1; number < NSIG; number++)
		signal(number, sigismember(&header->ignored, number) == 1 ? SIG_IGN : SIG_DFL);
	sigprocmask(SIG_SETMASK, &header->blocked, NULL);
	return true;
}
