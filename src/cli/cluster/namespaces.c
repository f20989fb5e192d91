#include "cli/cluster/namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#define OWN_NAMESPACES (CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID)

int vb_write_setting(const char *path, const char *format, ...)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC), err;
	va_list args;

	if (fd < 0)
		return -errno;
	va_start(args, format);
	err = vdprintf(fd, format, args) < 0 ? -errno : 0;
	va_end(args);
	close(fd);
	return err;
}

long vb_read_setting(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[32];
	long value = file && fgets(text, sizeof(text), file) ? strtol(text, NULL, 10) : -1;

	if (file)
		fclose(file);
	return value;
}

static int enter_as_user(void)
{
	unsigned uid = geteuid(), gid = getegid();
	int err = unshare(CLONE_NEWUSER | OWN_NAMESPACES) < 0 ? -errno : 0;

	err = err ? err : vb_write_setting("/proc/self/setgroups", "deny");
	err = err ? err : vb_write_setting("/proc/self/uid_map", "%u %u 1", uid, uid);
	return err ? err : vb_write_setting("/proc/self/gid_map", "%u %u 1", gid, gid);
}

/* In a user namespace root would lose other users' files, and the right to become one of them. */
static bool is_privileged(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	const uint32_t needed = CAP_TO_MASK(CAP_SYS_ADMIN) | CAP_TO_MASK(CAP_NET_ADMIN);

	return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & needed) == needed;
}

int vb_namespaces_enter(void)
{
	int err = is_privileged() ? unshare(OWN_NAMESPACES) < 0 ? -errno : 0 : enter_as_user();

	if (err)
		return err;
	return mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ? -errno : 0;
}

const char *vb_namespaces_remedy(int err)
{
	if (err == ENOSPC)
		return "raise the limits that 'sysctl user' lists, such as "
		       "user.max_user_namespaces";
	if (vb_read_setting("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == 1)
		return "run 'sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0'";
	if (vb_read_setting("/proc/sys/kernel/unprivileged_userns_clone") == 0)
		return "run 'sudo sysctl kernel.unprivileged_userns_clone=1'";
	return "use root, or in Docker give --security-opt seccomp=unconfined, apparmor=unconfined "
	       "and systempaths=unconfined";
}
