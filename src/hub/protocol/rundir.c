#include "hub/protocol/rundir.h"

#include "util/log.h"
#include "util/random.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define PRIVATE_MODE 0700

/* Outside a cluster, anybody can make a folder of that name. */
bool vb_in_cluster(void)
{
	struct stat status;

	return lstat(VB_CLUSTER_DIR, &status) == 0 &&
	       (status.st_uid == 0 || status.st_uid == geteuid()) &&
	       access(VB_CLUSTER_RUNDIR, F_OK) == 0;
}

static bool others_can_write(const struct stat *status)
{
	return status->st_mode & (S_IWGRP | S_IWOTH);
}

/* Its parent may be open to all, so a link that somebody put there is not followed. */
static bool usable_default(const char *dir)
{
	struct stat status;

	mkdir(dir, PRIVATE_MODE);
	return lstat(dir, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
	       !others_can_write(&status) && faccessat(AT_FDCWD, dir, W_OK | X_OK, AT_EACCESS) == 0;
}

/* Fixed places come first, so that a terminal, ssh and cron all agree. */
int vb_rundir_default(char dir[PATH_MAX])
{
	bool in_cluster = vb_in_cluster();
	const char *parents[] = { in_cluster ? VB_CLUSTER_USERS : NULL,
				  "/tmp",
				  "/dev/shm",
				  "/var/tmp",
				  getenv("XDG_RUNTIME_DIR"),
				  getenv("TMPDIR") };

	snprintf(dir, PATH_MAX, VB_CLUSTER_RUNDIR);
	if (in_cluster && usable_default(dir))
		return 0;
	for (size_t i = 0; i < VB_LEN(parents); i++)
		if (parents[i] && *parents[i] == '/' &&
		    snprintf(dir, PATH_MAX, "%s/verbena-%u", parents[i], geteuid()) < PATH_MAX &&
		    usable_default(dir))
			return 0;
	vb_warn("cannot make a private directory in /tmp, /dev/shm or /var/tmp; "
		"set VERBENA_DIR to a writable place");
	return -EACCES;
}

static bool started_as_root;

__attribute__((constructor)) static void note_user(void)
{
	started_as_root = geteuid() == 0;
}

bool vb_rundir_is_former_users(const char *dir)
{
	struct stat status;

	return started_as_root && geteuid() != 0 &&
	       (stat(dir, &status) < 0 ? errno == EACCES : status.st_uid == 0);
}

uint64_t vb_rundir_hash(const char *dir)
{
	uint64_t hash = 0;

	for (; *dir; dir++)
		hash = vb_mix64(hash + (uint8_t)*dir);
	return hash;
}

int vb_rundir_follow_user(char dir[PATH_MAX])
{
	bool was_default =
		strcmp(basename(dir), "verbena-0") == 0 || strcmp(dir, VB_CLUSTER_RUNDIR) == 0;
	unsigned long long hash = vb_rundir_hash(dir);
	int err = vb_rundir_default(dir);

	if (!err && !was_default)
		snprintf(dir + strlen(dir), PATH_MAX - strlen(dir), "/%016llx", hash);
	return err;
}

static int make_with_parents(const char *dir)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s", dir);
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (access(path, F_OK) < 0 && mkdir(path, PRIVATE_MODE) < 0 && errno != EEXIST)
			return -1;
		*slash = '/';
	}
	return mkdir(path, PRIVATE_MODE) < 0 && errno != EEXIST ? -1 : 0;
}

int vb_rundir_open(const char *dir)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	int fd = open(dir, flags);
	struct stat status;

	if (fd < 0 && errno == ENOENT && make_with_parents(dir) == 0)
		fd = open(dir, flags);
	if (fd < 0)
		return vb_fail(errno, "cannot use the runtime directory (VERBENA_DIR) %s", dir);
	if (fstat(fd, &status) < 0 || status.st_uid != geteuid())
		vb_warn("the runtime directory %s belongs to another user; "
			"set VERBENA_DIR to one of your own, or to a new name",
			dir);
	else if (others_can_write(&status))
		vb_warn("other users can write to the runtime directory %s; "
			"'chmod 700' it, or set VERBENA_DIR to a new name",
			dir);
	else
		return fd;
	close(fd);
	return -EACCES;
}

static unsigned long long network_namespace(void)
{
	struct stat status;

	return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

struct vb_hub_file vb_hub_file(const struct vb_config *config, const char *suffix)
{
	struct vb_addr host = vb_config_host(config);
	struct vb_hub_file file;

	snprintf(file.name, sizeof(file.name), "%s@%s@%llx%s", vb_kind_name(config->kind),
		 vb_addr_format(&host).text, network_namespace(), suffix);
	return file;
}

bool vb_hub_file_parse(struct vb_config *config, const char *name)
{
	char kind[8], address[sizeof(struct vb_addr_text)], netns[17];
	int end = 0;

	if (sscanf(name, "%7[^@]@%45[^@]@%16[0-9a-f]%n", kind, address, netns, &end) != 3 ||
	    strcmp(name + end, VB_SOCKET_SUFFIX) != 0)
		return false;
	return vb_kind_parse(&config->kind, kind) && vb_addr_parse(&config->address, address) &&
	       (strcmp(config->dir, VB_CLUSTER_RUNDIR) == 0 ||
		strtoull(netns, NULL, 16) == network_namespace());
}

struct sockaddr_un vb_hub_address(const char *dir, int dir_fd, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const int room = sizeof(address.sun_path);

	if (snprintf(address.sun_path, room, "%s/%s", dir, name) >= room)
		snprintf(address.sun_path, room, "/proc/self/fd/%d/%.80s", dir_fd, name);
	return address;
}
