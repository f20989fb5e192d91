#include "hub/protocol/spawn.h"

#include "hub/protocol/locate.h"
#include "hub/protocol/protocol.h"
#include "util/log.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define STACK_BYTES (128 * 1024)

/* libc's other name for clone, which sanitizers do not mistake for a fork. */
int __clone(int (*run)(void *), void *stack, int flags, void *argument, ...);

struct launch {
	char path[PATH_MAX];
	char **argv, **environment;
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	alignas(64) char stack[STACK_BYTES];
};

/* The go-between. Its exit status is an errno. */
__attribute__((no_sanitize("address", "thread"))) static int go_between(void *argument)
{
	struct launch *launch = argument;
	const char *preload = getenv("LD_PRELOAD");
	pid_t pid;
	int err = posix_spawn(&pid, launch->path, &launch->actions, &launch->attributes,
			      launch->argv, launch->environment);

	/* Valgrind makes us a fork, and would report the program's heap as leaked if we exited. */
	if (!err && preload && strstr(preload, "/vgpreload_"))
		sigqueue(getpid(), SIGKILL, (union sigval){ 0 });
	return err;
}

/*
 * A child that is cloned without an exit signal is hidden from SIGCHLD and from wait, but only
 * until it calls exec. So it starts the hub as a grandchild, and leaves it an orphan.
 */
static int run_go_between(struct launch *launch)
{
	sigset_t all, saved;
	int status = 0, err = 0;
	pid_t pid;

	sigfillset(&all);
	posix_spawnattr_setsigdefault(&launch->attributes, &all);
	posix_spawnattr_setflags(&launch->attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	pid = __clone(go_between, launch->stack + STACK_BYTES, CLONE_VM | CLONE_VFORK, launch);
	if (pid < 0)
		err = errno;
	else if (waitpid(pid, &status, __WALL) == pid && WIFEXITED(status))
		err = WEXITSTATUS(status);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return err;
}

static char **environment_without_preload(void)
{
	size_t count = 0, kept = 0;
	char **copy;

	while (environ && environ[count])
		count++;
	copy = calloc(count + 1, sizeof(*copy));
	for (size_t i = 0; copy && i < count; i++)
		if (strncmp(environ[i], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
			copy[kept++] = environ[i];
	return copy;
}

/* The hub gets `report_fd` as its standard error, and closes all else by itself. */
static int launch_hub(struct launch *launch, const struct vb_config *config, int report_fd)
{
	struct vb_addr host = vb_config_host(config);
	struct vb_addr_text address = vb_addr_format(&host);
	const char *argv[] = { launch->path,
			       "hub",
			       "--on-demand",
			       "--dir",
			       config->dir,
			       "--device",
			       vb_kind_name(config->kind),
			       "--host",
			       address.text,
			       NULL };
	int err;

	launch->argv = (char **)argv;
	launch->environment = environment_without_preload();
	posix_spawnattr_init(&launch->attributes);
	posix_spawn_file_actions_init(&launch->actions);
	err = posix_spawn_file_actions_adddup2(&launch->actions, report_fd, STDERR_FILENO);
	if (!err)
		err = launch->environment ? run_go_between(launch) : ENOMEM;
	posix_spawn_file_actions_destroy(&launch->actions);
	posix_spawnattr_destroy(&launch->attributes);
	free(launch->environment);
	launch->argv = NULL;
	return err ? vb_fail(err, "cannot start %s as the hub%s", launch->path,
			     err == EAGAIN ? " (see 'ulimit -u')" : "")
		   : 0;
}

/* Relays what the hub prints as it starts. A zero byte after that means success. */
static int await_report(int fd)
{
	static const char prefix[] = "verbena: ";
	char text[1024], *rest = text, *line;
	size_t length = 0;
	bool ready = false;

	while (!ready && length < sizeof(text) - 1 && vb_await_input(fd)) {
		ssize_t got = read(fd, text + length, sizeof(text) - 1 - length);

		if (got <= 0)
			break;
		length += (size_t)got;
		ready = text[length - 1] == '\0';
	}
	text[length] = '\0';
	while ((line = strsep(&rest, "\n")) && *line)
		vb_warn("%s", line + (strncmp(line, prefix, strlen(prefix)) ? 0 : strlen(prefix)));
	if (!length)
		vb_warn("the hub did not start; run 'verbena hub' to see why");
	return ready ? 0 : -EIO;
}

int vb_spawn_hub(const struct vb_config *config)
{
	struct launch *launch = aligned_alloc(alignof(struct launch), sizeof(*launch));
	int report[2], err;

	if (!launch || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, report) < 0) {
		err = vb_fail(errno, "cannot start the hub");
		goto out;
	}
	err = vb_locate_command(launch->path);
	if (!err)
		err = launch_hub(launch, config, report[1]);
	close(report[1]);
	if (!err)
		err = await_report(report[0]);
	close(report[0]);
out:
	free(launch);
	return err;
}
