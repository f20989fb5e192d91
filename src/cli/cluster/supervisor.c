#include "cli/cluster/supervisor.h"

#include "cli/cluster/init.h"
#include "cli/cluster/namespaces.h"
#include "cli/cluster/network.h"
#include "cli/cluster/sockets.h"
#include "hub/protocol/protocol.h"
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct host_power {
	pid_t init; /* 0 while the host is down */
	vb_time crash_at, restore_at;
	struct vb_power_order schedule; /* the last that was to crash it */
};

struct supervisor {
	const struct vb_cluster *cluster;
	struct nl_sock *to_switch;
	int pid_namespace_fd, listen_fd;
	uint32_t crashes;
	struct host_power hosts[VB_MAX_HOSTS];
};

/* Returns a pipe that gives one byte when the host is up. */
static int start_host(struct supervisor *supervisor, unsigned host)
{
	int ready[2];
	pid_t pid;

	if (pipe2(ready, O_CLOEXEC) < 0)
		return vb_fail(errno, "cannot start host%u", host);
	if (setns(supervisor->pid_namespace_fd, CLONE_NEWPID) < 0 || unshare(CLONE_NEWPID) < 0 ||
	    (pid = fork()) < 0) {
		vb_warn("cannot start host%u: %s; %s", host, strerror(errno),
			errno == ENOSPC ? vb_namespaces_remedy(errno) : "see 'ulimit -u'");
		vb_close_all(ready, 2);
		return -EAGAIN;
	}
	if (pid == 0) {
		dup3(ready[1], STDERR_FILENO + 1, O_CLOEXEC);
		closefrom(STDERR_FILENO + 2);
		vb_init_run(supervisor->cluster, host, STDERR_FILENO + 1);
		_exit(1);
	}
	close(ready[1]);
	supervisor->hosts[host].init = pid;
	return ready[0];
}

/* Takes what start_host returned. */
static int await_ready(int fd)
{
	char byte;
	bool ready = fd >= 0 && read(fd, &byte, 1) == 1;

	vb_close_all(&fd, 1);
	return ready ? 0 : -EIO;
}

/* The first starts alone, so that what would stop them all is said once. */
static int start_hosts(struct supervisor *supervisor)
{
	unsigned count = supervisor->cluster->hosts;
	int ready[VB_MAX_HOSTS], err = await_ready(start_host(supervisor, 0));

	for (unsigned host = 1; host < count && !err; host++) {
		ready[host] = start_host(supervisor, host);
		err = VB_MIN(ready[host], 0);
	}
	for (unsigned host = 1; host < count && !err; host++)
		err = await_ready(ready[host]);
	return err;
}

/* The switch goes deaf first, since the kernel would say goodbye for every socket. */
static int crash(struct supervisor *supervisor, unsigned host)
{
	struct host_power *power = &supervisor->hosts[host];
	int err;

	if (!power->init)
		return 0;
	err = vb_network_silence(supervisor->to_switch, supervisor->cluster, host);
	kill(power->init, SIGKILL);
	waitpid(power->init, NULL, 0);
	power->init = 0;
	return err;
}

static int restore(struct supervisor *supervisor, unsigned host)
{
	int err;

	if (supervisor->hosts[host].init)
		return 0;
	vb_network_unplug(supervisor->to_switch, supervisor->cluster, host);
	err = await_ready(start_host(supervisor, host));
	if (err)
		crash(supervisor, host);
	return err;
}

static int act_if_due(struct supervisor *supervisor, unsigned host)
{
	struct host_power *power = &supervisor->hosts[host];
	const struct vb_power_order *schedule = &power->schedule;
	vb_time now = vb_now();

	if (power->restore_at <= now && power->restore_at <= power->crash_at) {
		power->restore_at = VB_NEVER;
		return restore(supervisor, host);
	}
	if (power->crash_at > now)
		return 0;
	power->crash_at = schedule->period ? now + schedule->period : VB_NEVER;
	if (schedule->duration)
		power->restore_at = now + schedule->duration;
	supervisor->crashes += power->init != 0;
	return crash(supervisor, host);
}

static int obey(struct supervisor *supervisor, const struct vb_power_order *order)
{
	struct host_power *power = &supervisor->hosts[order->host];

	if (order->action == VB_POWER_RESTORE) {
		power->restore_at = vb_now() + order->at;
		if (!order->at)
			power->crash_at = VB_NEVER;
	} else {
		power->crash_at = vb_now() + order->at;
		power->restore_at = order->at ? power->restore_at : VB_NEVER;
		power->schedule = *order;
	}
	return act_if_due(supervisor, order->host);
}

static void answer(struct supervisor *supervisor, int fd, const struct vb_power_order *order)
{
	struct vb_power_state state = { .hosts = supervisor->cluster->hosts };

	if (order->action != VB_POWER_REPORT)
		state.result = order->host < state.hosts ? obey(supervisor, order) : -EINVAL;
	state.crashes = supervisor->crashes;
	for (unsigned host = 0; host < state.hosts; host++)
		state.down[host] = !supervisor->hosts[host].init;
	send(fd, &state, sizeof(state), MSG_NOSIGNAL);
}

static void take_order(struct supervisor *supervisor)
{
	int fd = accept4(supervisor->listen_fd, NULL, NULL, SOCK_CLOEXEC);
	struct vb_power_order order;

	if (fd >= 0 && vb_await_input(fd) && recv(fd, &order, sizeof(order), 0) == sizeof(order))
		answer(supervisor, fd, &order);
	vb_close_all(&fd, 1);
}

static void serve(struct supervisor *supervisor)
{
	struct pollfd listener = { supervisor->listen_fd, POLLIN, 0 };

	for (;;) {
		vb_time next = vb_now() + 3600 * VB_SECOND;

		for (unsigned host = 0; host < supervisor->cluster->hosts; host++) {
			const struct host_power *power = &supervisor->hosts[host];

			act_if_due(supervisor, host);
			next = VB_MIN(next, VB_MIN(power->crash_at, power->restore_at));
		}
		next = VB_MAX(next - vb_now(), 0);
		if (poll(&listener, 1, (int)((next + VB_MS - 1) / VB_MS)) > 0)
			take_order(supervisor);
	}
}

/* Only COMMAND has the caller's input and output. Standard error stays, for a host's complaints. */
static void let_go(int *ready_fd)
{
	int null_fd, kept = fcntl(*ready_fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	signal(SIGCHLD, SIG_DFL);
	null_fd = open("/dev/null", O_RDWR);
	dup2(null_fd, STDIN_FILENO);
	dup2(null_fd, STDOUT_FILENO);
	if (fcntl(STDERR_FILENO, F_GETFD) != 0)
		dup2(null_fd, STDERR_FILENO);
	*ready_fd = STDERR_FILENO + 1;
	dup3(kept, *ready_fd, O_CLOEXEC);
	closefrom(*ready_fd + 1);
}

static void supervise(const struct vb_cluster *cluster, int ready_fd)
{
	static struct supervisor supervisor;

	/* If the parent has died already, writing to it fails below. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	let_go(&ready_fd);
	supervisor.cluster = cluster;
	for (unsigned host = 0; host < cluster->hosts; host++)
		supervisor.hosts[host].crash_at = supervisor.hosts[host].restore_at = VB_NEVER;
	supervisor.pid_namespace_fd = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
	supervisor.listen_fd = vb_cluster_listen(VB_SUPERVISOR_SOCKET);
	supervisor.to_switch = supervisor.listen_fd < 0 ? NULL : vb_network_open();
	if (!supervisor.to_switch || vb_network_make_bridges(supervisor.to_switch, cluster) ||
	    start_hosts(&supervisor) || write(ready_fd, "", 1) != 1)
		return;
	close(ready_fd);
	serve(&supervisor);
}

pid_t vb_supervisor_start(const struct vb_cluster *cluster)
{
	int ready[2];
	pid_t pid;

	if (pipe2(ready, O_CLOEXEC) < 0 || (pid = fork()) < 0)
		return vb_fail(errno, "cannot start the cluster");
	if (pid == 0) {
		close(ready[0]);
		supervise(cluster, ready[1]);
		_exit(1);
	}
	close(ready[1]);
	if (await_ready(ready[0]) == 0)
		return pid;
	vb_supervisor_stop(pid);
	return -EIO;
}

void vb_supervisor_stop(pid_t pid)
{
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
}
