#include "cli/cluster/init.h"

#include "cli/cluster/mounts.h"
#include "cli/cluster/namespaces.h"
#include "cli/cluster/network.h"
#include "cli/cluster/session.h"
#include "cli/cluster/sockets.h"
#include "cli/command.h"
#include "hub/protocol/faults.h"
#include "hub/protocol/protocol.h"
#include "hub/protocol/sysfs.h"
#include "util/log.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int enter_host(const struct vb_cluster *cluster, unsigned host)
{
	struct nl_sock *to_switch = vb_network_open();
	int err;

	if (!to_switch)
		return -EIO;
	if (unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC) < 0) {
		vb_warn("cannot make the namespaces of host%u: %s; %s", host, strerror(errno),
			vb_namespaces_remedy(errno));
		err = -EPERM;
	} else {
		err = vb_mounts_for_host(host);
	}
	err = err ? err : vb_network_plug_in(to_switch, cluster, host);
	vb_network_close(to_switch);
	return err;
}

/* Hosts share /tmp, where programs name files after their process ids. */
static void spread_pids(const struct vb_cluster *cluster, unsigned host)
{
	long range = VB_MIN(vb_read_setting("/proc/sys/kernel/pid_max") / cluster->hosts, 100000);

	vb_write_setting("/proc/sys/kernel/ns_last_pid", "%ld", host * range + 1);
}

static int become_hub(void)
{
	setsid();
	unsetenv("LD_PRELOAD");
	execl(vb_self_path(), "verbena", "hub", NULL);
	return vb_fail(errno, "cannot run %s as the hub", vb_self_path());
}

/* The hub lasts as long as the host, and with it the counters and the device's files. */
static int start_hub(unsigned host, const struct vb_config *config)
{
	struct vb_hub_client *visitor;
	pid_t pid = fork();
	int err;

	if (pid == 0)
		_exit(become_hub() != 0);
	if (pid < 0)
		return vb_fail(errno, "cannot start the hub of host%u", host);
	for (vb_time pause = VB_MS; (err = vb_hub_client_visit(&visitor, config)) == -ESRCH;
	     pause += pause / 4) {
		if (waitpid(pid, NULL, WNOHANG) != 0)
			return -EIO;
		vb_sleep(VB_MIN(pause, 100 * VB_MS));
	}
	if (!err)
		vb_hub_client_close(visitor);
	return err;
}

/* A host that is restored joins the fabric that `verbena fault` has made for the others. */
static void rejoin_fabric(struct vb_hub_client *link, const struct vb_config *config)
{
	struct vb_fabric_file file;

	if (vb_fabric_file_find(&file, config->dir))
		return;
	vb_fabric_file_close(&file);
	if (vb_fabric_file_fetch(&file, link, VB_FAULTS_PROVIDE) == 0)
		vb_fabric_file_close(&file);
}

/* The link stays open. It keeps the devices, their files and the fault file's fabric in being. */
static int hold_devices(const struct vb_config *config)
{
	static struct vb_hub_client *link;
	char root[PATH_MAX];
	int err = vb_hub_client_open(&link, config);

	if (err)
		return err;
	rejoin_fabric(link, config);
	err = vb_hub_client_keep_sysfs(link, config, root);
	return err ? err : vb_mounts_show_devices(root);
}

static void serve(int listen_fd)
{
	for (;;) {
		int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC);

		if (fd >= 0 && fork() == 0) {
			close(listen_fd);
			signal(SIGCHLD, SIG_DFL);
			vb_session_serve(fd);
			_exit(0);
		}
		vb_close_all(&fd, 1);
	}
}

void vb_init_run(const struct vb_cluster *cluster, unsigned host, int ready_fd)
{
	static struct vb_config config;
	int listen_fd;

	if (enter_host(cluster, host) || vb_config_load(&config))
		return;
	spread_pids(cluster, host);
	*config.capture = '\0';
	if (start_hub(host, &config) || hold_devices(&config))
		return;
	listen_fd = vb_cluster_listen(vb_host_name(host, 0).text);
	if (listen_fd < 0 || write(ready_fd, "", 1) != 1)
		return;
	close(ready_fd);
	/* The kernel then reaps every orphan for us. */
	signal(SIGCHLD, SIG_IGN);
	serve(listen_fd);
}
