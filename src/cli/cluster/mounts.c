#include "cli/cluster/mounts.h"

#include "cli/cluster/namespaces.h"
#include "cli/command.h"
#include "util/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <uuid/uuid.h>

#define BIN VB_CLUSTER_DIR "/bin"
#define INFINIBAND "/sys/class/infiniband"
#define BOOT_ID "/proc/sys/kernel/random/boot_id"

static int mount_new(const char *type, const char *target, unsigned long flags, const char *options)
{
	if (mount(type, target, type, flags | MS_NOSUID | MS_NODEV, options) == 0)
		return 0;
	if (errno != EPERM && errno != EACCES)
		return vb_fail(errno, "cannot mount %s on %s", type, target);
	vb_warn("a cluster needs to mount %s, which is refused here; %s", target,
		vb_namespaces_remedy(errno));
	return -EPERM;
}

/* A machine that lacks `target` has no use for ours. */
static int cover(const char *target, const char *source)
{
	if (mount(source, target, NULL, MS_BIND | MS_REC, NULL) == 0 || errno == ENOENT)
		return 0;
	return vb_fail(errno, "cannot mount over %s", target);
}

/* Mounts what `old_fd` had under `name` at `target`, though another mount now hides it. */
static int bring_back(int old_fd, const char *name, const char *target)
{
	char source[PATH_MAX];

	snprintf(source, sizeof(source), "/proc/self/fd/%d/%s", old_fd, name);
	return cover(target, source);
}

static int make_folder(const char *path, mode_t mode)
{
	if ((mkdir(path, mode) == 0 || errno == EEXIST) && chmod(path, mode) == 0)
		return 0;
	return vb_fail(errno, "cannot make %s", path);
}

/* Puts a file system in memory at `path`, with the folders that were there but not the files. */
static int renew_keeping_folders(const char *path, const char *options)
{
	DIR *old = opendir(path);
	char target[PATH_MAX];
	int err;

	if (!old)
		return vb_fail(errno, "a cluster needs %s", path);
	err = mount_new("tmpfs", path, 0, options);
	for (struct dirent *entry; !err && (entry = readdir(old));) {
		snprintf(target, sizeof(target), "%s/%s", path, entry->d_name);
		if (entry->d_type == DT_DIR && mkdir(target, 0755) == 0)
			err = bring_back(dirfd(old), entry->d_name, target);
	}
	closedir(old);
	return err;
}

static int finish_file(FILE *file, const char *path, mode_t mode)
{
	if (file && fclose(file) == 0 && chmod(path, mode) == 0)
		return 0;
	return vb_fail(errno, "cannot write %s", path);
}

static int write_line(const char *path, mode_t mode, const char *line)
{
	FILE *file = fopen(path, "we");

	if (file)
		fprintf(file, "%s\n", line);
	return finish_file(file, path, mode);
}

static void list_hosts(FILE *out, const struct vb_cluster *cluster)
{
	FILE *old = fopen("/etc/hosts", "re");

	for (unsigned host = 0; host < cluster->hosts; host++)
		for (unsigned device = 0; device < cluster->devices; device++) {
			struct vb_addr addr = vb_host_address(host, device);

			fprintf(out, "%s %s", vb_addr_format(&addr).text,
				vb_host_name(host, device).text);
			fprintf(out, device ? "\n" : " host%u-eth0\n", host);
		}
	if (!old)
		return;
	for (int byte; (byte = getc(old)) != EOF;)
		putc(byte, out);
	fclose(old);
}

int vb_mounts_provide_names(const struct vb_cluster *cluster)
{
	static const char path[] = VB_CLUSTER_DIR "/hosts";
	FILE *file = fopen(path, "we");
	int err;

	if (file)
		list_hosts(file, cluster);
	err = finish_file(file, path, 0644);
	/* The name service's cache would answer from the machine's own file. */
	err = err ? err : cover("/var/run/nscd/socket", "/dev/null");
	return err ? err : cover("/etc/hosts", path);
}

/* The real ssh could reach nothing from here, and some launchers give its whole path. */
static int provide_commands(void)
{
	int err = make_folder(BIN, 0755);

	if (!err && symlink(vb_self_path(), BIN "/verbena") < 0)
		err = vb_fail(errno, "cannot make " BIN "/verbena");
	err = err ? err
		  : write_line(BIN "/ssh", 0755, "#!/bin/sh\nexec " BIN "/verbena on --ssh \"$@\"");
	return err ? err : cover("/usr/bin/ssh", BIN "/ssh");
}

int vb_mounts_for_cluster(void)
{
	int err = renew_keeping_folders("/dev/shm", "mode=1777");

	err = err ? err : make_folder(VB_CLUSTER_DIR, 0755);
	err = err ? err : mount_new("tmpfs", VB_CLUSTER_DIR, 0, "mode=755");
	err = err ? err : make_folder(VB_CLUSTER_RUNDIR, 0700);
	err = err ? err : make_folder(VB_CLUSTER_USERS, 01777);
	err = err ? err : make_folder(VB_CLUSTER_DIR "/sockets", 0700);
	return err ? err : provide_commands();
}

/*
 * Without root, a new /proc or /sys may be no more permissive than the old one, and needs one that
 * nothing covers. A spare of that kind lets programs in the cluster make sandboxes of their own.
 */
static int remount(const char *type, const char *target, const char *spare)
{
	struct statvfs old = { .f_flag = ST_RELATIME };
	unsigned long flags = MS_NOEXEC;
	int err;

	statvfs(target, &old);
	flags |= old.f_flag & ST_RDONLY ? MS_RDONLY : 0;
	flags |= old.f_flag & ST_NODIRATIME ? MS_NODIRATIME : 0;
	flags |= old.f_flag & ST_NOATIME    ? MS_NOATIME
		 : old.f_flag & ST_RELATIME ? 0
					    : MS_STRICTATIME;
	err = mount_new(type, target, flags, NULL);
	err = err ? err : make_folder(spare, 0755);
	return err ? err : cover(spare, target);
}

/* A sysfs shows the interfaces of whoever mounted it. Nothing can be added to it, but over it. */
static int provide_sys(void)
{
	int old_fd = open("/sys", O_PATH | O_CLOEXEC),
	    err = remount("sysfs", "/sys", VB_CLUSTER_DIR "/sys");

	err = err ? err : bring_back(old_fd, "fs/cgroup", "/sys/fs/cgroup");
	close(old_fd);
	return err ? err : renew_keeping_folders("/sys/class", "mode=755");
}

int vb_mounts_show_devices(const char *root)
{
	char source[PATH_MAX];

	snprintf(source, sizeof(source), "%s" INFINIBAND, root);
	mkdir(INFINIBAND, 0755);
	return cover(INFINIBAND, source);
}

static int cover_with_line(const char *target, unsigned host, const char *line)
{
	char path[PATH_MAX];
	int err;

	snprintf(path, sizeof(path), VB_CLUSTER_DIR "/host%u.%s", host, basename(target));
	err = write_line(path, 0644, line);
	return err ? err : cover(target, path);
}

/* UCX, TensorPipe and others take two processes with one boot id for neighbours, and use no NIC. */
static int provide_identity(unsigned host)
{
	struct vb_host_name name = vb_host_name(host, 0);
	char boot_id[UUID_STR_LEN];
	uuid_t random;
	int err;

	if (sethostname(name.text, strlen(name.text)) < 0)
		return vb_fail(errno, "cannot name %s", name.text);
	uuid_generate_random(random);
	uuid_unparse_lower(random, boot_id);
	err = cover_with_line(BOOT_ID, host, boot_id);
	return err ? err : cover_with_line("/etc/hostname", host, name.text);
}

int vb_mounts_for_host(unsigned host)
{
	int err = remount("proc", "/proc", VB_CLUSTER_DIR "/proc");

	err = err ? err : provide_sys();
	err = err ? err : renew_keeping_folders("/dev/shm", "mode=1777");
	return err ? err : provide_identity(host);
}
