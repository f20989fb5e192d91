#include "cli/cluster/session.h"

#include "cli/cluster/launch.h"
#include "cli/command.h"
#include "cli/program.h"
#include "hub/protocol/protocol.h"
#include "util/log.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

/* A caller that has cleared its environment still gets the cluster's device and commands. */
static void restore_variables(char **own)
{
	char name[HOST_NAME_MAX + 1];

	for (; *own; own++) {
		char *value = strchr(*own, '=');

		if (!value || (strncmp(*own, "VERBENA_", strlen("VERBENA_")) != 0 &&
			       strncmp(*own, "PATH=", strlen("PATH=")) != 0))
			continue;
		*value = '\0';
		setenv(*own, value + 1, 0);
	}
	if (getenv("HOSTNAME") && gethostname(name, sizeof(name)) == 0)
		setenv("HOSTNAME", name, 1);
}

static int become_program(const struct vb_launch *request)
{
	char **own = environ;

	if (!request->header.keeps_terminal)
		setsid();
	if (!vb_launch_adopt(request))
		return VB_EXIT_CANNOT_RUN;
	restore_variables(own);
	return vb_export_preload() ? VB_EXIT_CANNOT_RUN : vb_program_exec(request->argv);
}

/* A program does not outlive its caller. Returns false once that has gone. */
static bool pass_signal(int socket_fd, pid_t pid)
{
	struct vb_signal_message message;
	bool present = recv(socket_fd, &message, sizeof(message), 0) == sizeof(message);

	if (!present)
		message = (struct vb_signal_message){ SIGKILL, true };
	if (!message.to_group || kill(-pid, message.number) < 0)
		kill(pid, message.number);
	return present;
}

static int await_program(int socket_fd, pid_t pid)
{
	struct pollfd events[] = { { socket_fd, POLLIN, 0 }, { -1, POLLIN, 0 } };
	struct signalfd_siginfo info;
	sigset_t child;
	int status;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	events[1].fd = signalfd(-1, &child, SFD_NONBLOCK);
	while (waitpid(pid, &status, WNOHANG) == 0) {
		poll(events, VB_LEN(events), -1);
		if (events[0].revents && !pass_signal(socket_fd, pid))
			events[0].fd = -1;
		while (read(events[1].fd, &info, sizeof(info)) > 0)
			continue;
	}
	return status;
}

void vb_session_serve(int socket_fd)
{
	static struct vb_launch request;
	int status = W_EXITCODE(VB_EXIT_CANNOT_RUN, 0);
	pid_t pid;

	if (!vb_launch_receive(socket_fd, &request))
		return;
	pid = fork();
	if (pid == 0)
		_exit(become_program(&request));
	if (pid < 0)
		vb_log_failure(errno, "cannot start '%s'", request.argv[0]);
	vb_close_all(request.fds, request.header.fd_count);
	if (pid > 0)
		status = await_program(socket_fd, pid);
	send(socket_fd, &status, sizeof(status), MSG_NOSIGNAL);
}
