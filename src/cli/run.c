/* verbena run */
#include "cli/options.h"
#include "cli/program.h"
#include "cli/summary/summary.h"
#include "findings/settings.h"
#include "util/log.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct vb_usage usage = {
	.command = "run",
	.help = "Usage: verbena run [OPTIONS] -- PROGRAM [ARGUMENT...]\n"
		"Run PROGRAM so that it and its children see the RDMA device verbena0.\n"
		"The signals and exit status are PROGRAM's own. So is the pid, except with\n"
		"--summary and --require-rdma, which wait for PROGRAM.\n\n"
		"Options:\n" VB_SUMMARY_HELP,
	.set = VB_OPTIONS_RUN,
	.options = (const struct option[]){ VB_SUMMARY_OPTIONS, { NULL, 0, NULL, 0 } },
	.takes_operands = true,
};

static int await_program(pid_t pid, const sigset_t *signals, struct vb_summary *summary)
{
	struct pollfd events[] = { { signalfd(-1, signals, SFD_CLOEXEC | SFD_NONBLOCK), POLLIN, 0 },
				   { vb_summary_fd(summary), POLLIN, 0 } };
	struct signalfd_siginfo info;
	int status;

	while (waitpid(pid, &status, WNOHANG) == 0) {
		poll(events, VB_LEN(events), -1);
		vb_summary_serve(summary);
		while (read(events[0].fd, &info, sizeof(info)) > 0)
			if (info.ssi_signo != SIGCHLD && !vb_signal_is_from_terminal(&info))
				kill(pid, (int)info.ssi_signo);
	}
	close(events[0].fd);
	return status;
}

/* Returns the program's wait status. */
static int run_as_child(char **argv, struct vb_summary *summary)
{
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	sigset_t signals, blocked;
	pid_t pid;

	vb_program_signals(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, &blocked);
	pid = fork();
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		signal(SIGCHLD, on_child);
		sigprocmask(SIG_SETMASK, &blocked, NULL);
		_exit(vb_program_exec(argv));
	}
	if (pid > 0)
		return await_program(pid, &signals, summary);
	vb_log_failure(errno, "cannot start '%s'", argv[0]);
	return W_EXITCODE(VB_EXIT_CANNOT_RUN, 0);
}

static int run_program(int argc, char **argv)
{
	struct vb_summary summary = { 0 };
	struct vb_config config;
	int status;

	while (vb_summary_take_option(&summary, vb_next_option(&usage, argc, argv)))
		continue;
	if (optind == argc)
		return vb_usage_error("run", "no program to run");
	status = vb_settle_options(&config);
	if (status)
		return status;
	vb_check_settings_share_seed();
	if (vb_export_preload() || vb_summary_begin(&summary, &config))
		return 1;
	if (!summary.collector)
		return vb_program_exec(argv + optind);
	return vb_program_end_like(vb_summary_end(&summary, run_as_child(argv + optind, &summary)));
}

VB_COMMAND("run", run_program, "run a program with the RDMA device verbena0")
