#include "cli/cluster/remote.h"

#include "cli/cluster/launch.h"
#include "cli/cluster/sockets.h"
#include "cli/program.h"
#include "util/log.h"

#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

static void send_signal(int socket_fd, int number, bool to_group)
{
	struct vb_signal_message message = { number, to_group };

	send(socket_fd, &message, sizeof(message), MSG_NOSIGNAL);
}

static void pass_signal(int signal_fd, int socket_fd, enum vb_remote_style style)
{
	struct signalfd_siginfo info;
	bool from_terminal;
	int number;

	if (read(signal_fd, &info, sizeof(info)) != sizeof(info))
		return;
	number = (int)info.ssi_signo;
	from_terminal = vb_signal_is_from_terminal(&info);
	if (number == SIGTSTP) {
		/* A process group with no parent in its session ignores SIGTSTP. */
		send_signal(socket_fd, SIGSTOP, true);
		raise(SIGSTOP);
	} else if (!from_terminal || style != VB_REMOTE_COMMAND) {
		send_signal(socket_fd, number,
			    from_terminal || number == SIGCONT || style == VB_REMOTE_SHELL);
	}
}

static int await_status(int socket_fd, const sigset_t *passed, enum vb_remote_style style,
			struct vb_summary *summary)
{
	int signal_fd = signalfd(-1, passed, SFD_CLOEXEC), status;
	struct pollfd events[] = { { socket_fd, POLLIN, 0 },
				   { signal_fd, POLLIN, 0 },
				   { vb_summary_fd(summary), POLLIN, 0 } };
	ssize_t got;

	while (poll(events, VB_LEN(events), -1) < 0 || !events[0].revents) {
		if (events[1].revents)
			pass_signal(signal_fd, socket_fd, style);
		if (events[2].revents)
			vb_summary_serve(summary);
	}
	close(signal_fd);
	/* A session that leaves a signal unread resets the connection, but its answer is still
	 * there. */
	got = recv(socket_fd, &status, sizeof(status), 0);
	if (got < 0)
		got = recv(socket_fd, &status, sizeof(status), 0);
	return got == sizeof(status) ? status : -ECONNRESET;
}

int vb_remote_run(unsigned host, char **argv, enum vb_remote_style style,
		  struct vb_summary *summary)
{
	struct vb_host_name name = vb_host_name(host, 0);
	int socket_fd = vb_cluster_connect(name.text), result;
	sigset_t passed, blocked;

	if (socket_fd == -ECONNREFUSED) {
		vb_warn("%s is down; 'verbena fault restore %s' starts it again", name.text,
			name.text);
		return socket_fd;
	}
	if (socket_fd < 0)
		return vb_fail(-socket_fd, "cannot reach %s", name.text);
	vb_program_signals(&passed);
	if (style != VB_REMOTE_COMMAND)
		sigaddset(&passed, SIGTSTP);
	sigprocmask(SIG_BLOCK, &passed, &blocked);
	result = vb_launch_send(socket_fd, argv, &blocked, style == VB_REMOTE_COMMAND);
	if (!result)
		result = await_status(socket_fd, &passed, style, summary);
	if (result == -ECONNRESET)
		vb_warn("%s has crashed", name.text);
	close(socket_fd);
	return result;
}
