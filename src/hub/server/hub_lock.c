/* The election of a hub, and its files. Whoever holds NAME.lock owns every NAME.* beside it. */
#include "hub/protocol/recall.h"
#include "hub/server/internal.h"
#include "util/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static DIR *open_folder(int dir_fd, const char *name)
{
	int fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);

	if (!folder)
		vb_close_all(&fd, 1);
	return folder;
}

void vb_remove_tree(int dir_fd, const char *name)
{
	DIR *folder = unlinkat(dir_fd, name, 0) < 0 ? open_folder(dir_fd, name) : NULL;

	if (!folder)
		return;
	for (struct dirent *entry; (entry = readdir(folder));)
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			vb_remove_tree(dirfd(folder), entry->d_name);
	closedir(folder);
	unlinkat(dir_fd, name, AT_REMOVEDIR);
}

/* Removes the files that go with a lock, which the caller holds. */
static void remove_companions(int dir_fd, const char *lock)
{
	static const char *const suffixes[] = { VB_SOCKET_SUFFIX, VB_VIEW_SUFFIX };
	int stem = (int)(strlen(lock) - strlen(VB_LOCK_SUFFIX));
	char name[NAME_MAX + 16];

	for (size_t i = 0; i < VB_LEN(suffixes); i++) {
		snprintf(name, sizeof(name), "%.*s%s", stem, lock, suffixes[i]);
		vb_remove_tree(dir_fd, name);
	}
}

static bool still_named(int dir_fd, const char *name, int fd)
{
	struct stat named, held;

	return fstatat(dir_fd, name, &named, AT_SYMLINK_NOFOLLOW) == 0 && fstat(fd, &held) == 0 &&
	       named.st_ino == held.st_ino;
}

/* A leaving hub unlinks its lock, so one that has lost its name by now is worth nothing. */
static int take_lock(int dir_fd, const char *name, int flags)
{
	for (;;) {
		int fd = openat(dir_fd, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC | flags, 0600), err;

		if (fd < 0)
			return -errno;
		err = flock(fd, LOCK_EX | LOCK_NB) < 0 ? errno : 0;
		if (!err && still_named(dir_fd, name, fd))
			return fd;
		close(fd);
		if (err)
			return err == EWOULDBLOCK ? -EEXIST : -err;
	}
}

static void release_lock(int dir_fd, const char *name, int fd)
{
	/* If a cleaner has taken the lock and no hub has made a new one, the rest is still ours. */
	if (!still_named(dir_fd, name, fd)) {
		close(fd);
		fd = take_lock(dir_fd, name, O_CREAT);
	}
	if (fd < 0)
		return;
	remove_companions(dir_fd, name);
	unlinkat(dir_fd, name, 0);
	close(fd);
}

static bool is_lock_name(const char *name)
{
	char kind[8];
	enum vb_kind parsed;
	int end = 0;

	return sscanf(name, "%7[^@]@%*[0-9a-f.:]@%*[0-9a-f]%n", kind, &end) == 1 && end &&
	       vb_kind_parse(&parsed, kind) && strcmp(name + end, VB_LOCK_SUFFIX) == 0;
}

/* Clears up after hubs that were killed, whose names may never be used again. */
static void sweep(int dir_fd)
{
	DIR *folder = open_folder(dir_fd, ".");

	if (!folder)
		return;
	for (struct dirent *entry; (entry = readdir(folder));) {
		int fd = is_lock_name(entry->d_name) ? take_lock(dir_fd, entry->d_name, 0) : -1;

		if (fd >= 0)
			release_lock(dir_fd, entry->d_name, fd);
	}
	closedir(folder);
}

static int start_listening(struct vb_hub_lock *hub_lock, const struct vb_config *config)
{
	struct sockaddr_un address = vb_hub_address(config->dir, hub_lock->dir_fd,
						    vb_hub_file(config, VB_SOCKET_SUFFIX).name);

	remove_companions(hub_lock->dir_fd, hub_lock->lock.name);
	hub_lock->listen_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (hub_lock->listen_fd < 0 ||
	    bind(hub_lock->listen_fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(hub_lock->listen_fd, SOMAXCONN) < 0)
		return vb_fail(errno, "cannot listen in the runtime directory %s", config->dir);
	return 0;
}

int vb_hub_lock_take(struct vb_hub_lock *hub_lock, const struct vb_config *config)
{
	int err;

	*hub_lock = (struct vb_hub_lock){ vb_rundir_open(config->dir), -1, -1,
					  vb_hub_file(config, VB_LOCK_SUFFIX) };
	if (hub_lock->dir_fd < 0)
		return hub_lock->dir_fd;
	hub_lock->lock_fd = take_lock(hub_lock->dir_fd, hub_lock->lock.name, O_CREAT);
	if (hub_lock->lock_fd >= 0)
		err = start_listening(hub_lock, config);
	else if (hub_lock->lock_fd == -EEXIST)
		err = -EEXIST;
	else
		err = vb_fail(-hub_lock->lock_fd, "cannot lock %s/%s", config->dir,
			      hub_lock->lock.name);
	if (err)
		vb_hub_lock_release(hub_lock);
	else
		sweep(hub_lock->dir_fd);
	return err;
}

/* The socket closes last: clients that wait on it then find the hub lock free. */
void vb_hub_lock_release(struct vb_hub_lock *hub_lock)
{
	if (hub_lock->lock_fd >= 0)
		release_lock(hub_lock->dir_fd, hub_lock->lock.name, hub_lock->lock_fd);
	vb_close_all(&hub_lock->listen_fd, 1);
	close(hub_lock->dir_fd);
}

/* Takes the name again, in whatever directory now has the path. Links that are open stay so. */
static void put_files_back(struct vb_hub_state *state)
{
	const struct vb_config *config = &state->hub.config;
	struct vb_hub_lock *held = &state->hub_lock, fresh;
	struct vb_hub_file socket_file = vb_hub_file(config, VB_SOCKET_SUFFIX);
	int dir_fd = vb_rundir_open(config->dir);
	bool lost = dir_fd >= 0 && faccessat(dir_fd, socket_file.name, F_OK, 0) < 0;

	if (lost && still_named(dir_fd, held->lock.name, held->lock_fd))
		unlinkat(dir_fd, held->lock.name, 0);
	vb_close_all(&dir_fd, 1);
	if (!lost || vb_hub_lock_take(&fresh, config))
		return;
	vb_loop_unwatch(&state->hub.loop, &state->listener);
	vb_hub_lock_release(held);
	*held = fresh;
	state->listener.fd = held->listen_fd;
	vb_loop_watch(&state->hub.loop, &state->listener, EPOLLIN);
}

static void recalled(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd >= 0 && vb_socket_peer(fd) >= 0)
		put_files_back(vb_container_of(watch, struct vb_hub_state, recall));
	vb_close_all(&fd, 1);
}

/* Another user may have taken the name, or a hub with the same path in another mount namespace. */
void vb_hub_lock_await_recall(struct vb_hub_state *state)
{
	const struct vb_config *config = &state->hub.config;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address;
	socklen_t length = vb_recall_address(&address, config->dir,
					     vb_hub_file(config, VB_SOCKET_SUFFIX).name);

	state->recall = (struct vb_watch){ fd, recalled };
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) < 0 ||
	    listen(fd, SOMAXCONN) < 0 || vb_loop_watch(&state->hub.loop, &state->recall, EPOLLIN))
		vb_close_all(&fd, 1);
}
