#include "hub/protocol/client.h"

#include "hub/protocol/cm.h"
#include "hub/protocol/protocol.h"
#include "hub/protocol/recall.h"
#include "hub/protocol/rundir.h"
#include "hub/protocol/spawn.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/units.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each try but the last met a hub that was just leaving. */
#define OPEN_TRIES 50

struct vb_hub_client {
	pthread_mutex_t lock; /* one call at a time */
	int fd;
	int observer_fd; /* -1 unless it has joined, under a summary */
	enum vb_kind kind;
	struct vb_host *host;
	bool lacks_fds; /* and has said so */
	ino_t inode;
	bool of_root;
	atomic_bool holds_objects; /* QPs or connections, which only this hub knows */
	char dir[PATH_MAX];
};

/* How many of this process's links hold objects at root's hubs. */
static _Atomic unsigned holders;

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

bool vb_hub_client_is_lost(const struct vb_hub_client *client)
{
	return inode_of(client->fd) != client->inode;
}

static int await_reply(struct vb_hub_client *client, struct vb_message *reply)
{
	size_t room = reply->size;
	int err = -EAGAIN;

	while (err == -EAGAIN && vb_await_input(client->fd)) {
		reply->size = room;
		err = vb_message_receive(client->fd, reply);
	}
	if (err == -EMFILE && !client->lacks_fds)
		vb_fail(EMFILE, "cannot take a descriptor from the hub");
	if (err == -EMFILE || reply->fd_count)
		client->lacks_fds = err;
	if (err != -EAGAIN)
		return err;
	/* A late reply would be taken for the next call's, so the link is finished. */
	vb_warn("the hub has not answered for %s; is it stopped?",
		vb_format_duration(VB_HUB_PATIENCE).text);
	shutdown(client->fd, SHUT_RDWR);
	return -ETIMEDOUT;
}

static int exchange(struct vb_hub_client *client, struct vb_call *call)
{
	struct vb_message message = { .header.type = call->type,
				      .body = (void *)call->request,
				      .size = call->request_size,
				      .fd_count = call->fd_count };
	int err;

	for (size_t i = 0; i < call->fd_count; i++)
		message.fds[i] = call->fds[i];
	err = vb_message_send(client->fd, &message);
	if (err)
		return err == -EPIPE || err == -ECONNRESET || err == -ENOTCONN ? -EIO : err;

	message.body = call->reply;
	message.size = call->reply_size;
	err = await_reply(client, &message);
	if (err)
		return err;
	call->reply_size = message.size;
	call->reply_fd_count = message.fd_count;
	memcpy(call->reply_fds, message.fds, sizeof(message.fds));
	if (*message.header.explanation)
		vb_warn("%.*s", VB_EXPLANATION_BYTES, message.header.explanation);
	return message.header.result;
}

int vb_hub_client_call(struct vb_hub_client *client, struct vb_call *call)
{
	int cancel_state, result;

	call->reply_fd_count = 0;
	if (call->request_size > VB_CALL_MAX_BYTES || call->fd_count > VB_CALL_MAX_FDS)
		return -EMSGSIZE;
	if (vb_hub_client_is_lost(client)) {
		vb_warn(VB_LINK_LOST);
		return -EIO;
	}
	if (client->of_root && (call->type == VB_HOST_JOIN || call->type == VB_CM_OPEN) &&
	    !atomic_exchange(&client->holds_objects, true))
		holders++;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&client->lock);
	result = exchange(client, call);
	pthread_mutex_unlock(&client->lock);
	pthread_setcancelstate(cancel_state, NULL);
	return result;
}

/* -ESRCH if the hub left without answering. */
static int greet(struct vb_hub_client *client, const struct vb_hello *hello)
{
	struct vb_call call = { .type = VB_HOST_HELLO,
				.request = hello,
				.request_size = sizeof(*hello) };
	int err;

	if (vb_socket_peer(client->fd) < 0)
		return vb_fail(EACCES, "the hub in %s is another user's", hello->config.dir);
	err = exchange(client, &call);
	if (err)
		return err == -EIO ? -ESRCH : err;
	client->host = vb_memfd_map(call.reply_fds[0], sizeof(*client->host));
	if (!client->host)
		err = vb_fail(errno, "cannot map the hub's memory");
	vb_close_all(call.reply_fds, call.reply_fd_count);
	return err;
}

/* -ESRCH if no hub is there. */
static int try_link(struct vb_hub_client *client, const struct vb_hello *hello, int dir_fd,
		    const char *name)
{
	struct sockaddr_un address = vb_hub_address(hello->config.dir, dir_fd, name);
	int err;

	client->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (client->fd < 0)
		return vb_fail(errno, "cannot create a socket for the hub");
	client->inode = inode_of(client->fd);
	if (connect(client->fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		err = greet(client, hello);
	else if (errno == ENOENT || errno == ECONNREFUSED)
		err = -ESRCH;
	else
		err = vb_fail(errno, "cannot reach the hub in %s", hello->config.dir);
	if (err)
		close(client->fd);
	return err;
}

static int establish(struct vb_hub_client *client, const struct vb_hello *hello, const char *name)
{
	int dir_fd = vb_rundir_open(hello->config.dir);
	int err = dir_fd < 0 ? dir_fd : try_link(client, hello, dir_fd, name);

	if (err == -ESRCH && vb_recall_hubs(hello->config.dir))
		err = try_link(client, hello, dir_fd, name);
	for (int tries = 0; err == -ESRCH && !hello->visitor; tries++) {
		if (tries == OPEN_TRIES) {
			err = vb_fail(ETIMEDOUT, "no hub in %s would answer", hello->config.dir);
			break;
		}
		vb_sleep(VB_MS * tries * tries / 8);
		err = vb_spawn_hub(&hello->config);
		if (!err)
			err = try_link(client, hello, dir_fd, name);
	}
	vb_close_all(&dir_fd, 1);
	return err;
}

/* A daemon that has given up root goes on with the new user's hub. */
static int follow_user(char dir[PATH_MAX])
{
	static atomic_bool said;

	if (!vb_rundir_is_former_users(dir))
		return 0;
	if (!holders)
		return vb_rundir_follow_user(dir);
	if (!atomic_exchange(&said, true))
		vb_warn("this program opened the device as root, and cannot reach its hub again as "
			"user %u; let it change its user before it opens the device",
			geteuid());
	return -EACCES;
}

/* `name` is that of the hub's socket. */
static int open_link(struct vb_hub_client **result, const struct vb_config *config,
		     const char *name, bool visitor)
{
	struct vb_hello *hello = calloc(1, sizeof(*hello));
	struct vb_hub_client *client = calloc(1, sizeof(*client));
	int cancel_state, err = -ENOMEM;

	if (hello && client) {
		hello->version = VB_PROTOCOL_VERSION;
		hello->layout = VB_LAYOUT;
		hello->visitor = visitor;
		hello->config = *config;
		snprintf(hello->program, VB_PROGRAM_BYTES, "%s", program_invocation_short_name);
		client->observer_fd = -1;
		client->kind = config->kind;
		client->of_root = geteuid() == 0;
		pthread_mutex_init(&client->lock, NULL);
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
		err = follow_user(hello->config.dir);
		err = err ? err : establish(client, hello, name);
		memcpy(client->dir, hello->config.dir, sizeof(client->dir));
		pthread_setcancelstate(cancel_state, NULL);
	}
	free(hello);
	if (err)
		free(client);
	else
		*result = client;
	return err;
}

int vb_hub_client_open(struct vb_hub_client **client, const struct vb_config *config)
{
	return open_link(client, config, vb_hub_file(config, VB_SOCKET_SUFFIX).name, false);
}

int vb_hub_client_visit(struct vb_hub_client **client, const struct vb_config *config)
{
	return open_link(client, config, vb_hub_file(config, VB_SOCKET_SUFFIX).name, true);
}

static int visit_devices(struct vb_hub_client *client, struct vb_config *config,
			 int (*visit)(struct vb_hub_client *, const struct vb_config *, void *),
			 void *argument)
{
	uint32_t index = 0;
	struct vb_call select = { .type = VB_HOST_SELECT,
				  .request = &index,
				  .request_size = sizeof(index) };

	for (; vb_hub_client_call(client, &select) == 0; index++) {
		struct vb_port port;
		int err;

		vb_host_port(client->host, index, &port);
		config->address = port.address;
		err = visit(client, config, argument);
		if (err < 0)
			return err;
	}
	return (int)index;
}

int vb_hub_client_visit_all(const char *dir,
			    int (*visit)(struct vb_hub_client *, const struct vb_config *, void *),
			    void *argument)
{
	struct vb_config config = { .kind = VB_KIND_ROCE };
	struct dirent **entries;
	int count, visited = 0, err = 0;

	vb_recall_hubs(dir);
	count = scandir(dir, &entries, NULL, versionsort);
	if (count < 0)
		return errno == ENOENT ? 0 : vb_fail(errno, "cannot list %s", dir);
	snprintf(config.dir, sizeof(config.dir), "%s", dir);
	for (int i = 0; i < count; i++) {
		struct vb_hub_client *client;

		if (err >= 0 && vb_hub_file_parse(&config, entries[i]->d_name)) {
			err = open_link(&client, &config, entries[i]->d_name, true);
			if (!err) {
				err = visit_devices(client, &config, visit, argument);
				vb_hub_client_close(client);
				visited += err;
			} else if (err == -ESRCH) {
				err = 0;
			}
		}
		free(entries[i]);
	}
	free(entries);
	return err < 0 ? err : visited;
}

void vb_hub_client_close(struct vb_hub_client *client)
{
	int cancel_state;

	if (!client)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	holders -= client->holds_objects;
	munmap(client->host, sizeof(*client->host));
	if (!vb_hub_client_is_lost(client))
		vb_close_all((int[]){ client->fd, client->observer_fd }, 2);
	free(client);
	pthread_setcancelstate(cancel_state, NULL);
}

void vb_hub_client_show(struct vb_hub_client *client, enum vb_observer_message type, int fd)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (type == VB_OBSERVER_QUEUE_MEM)
		client->observer_fd = vb_observer_connect(getenv(VB_OBSERVER_VARIABLE));
	vb_observer_show(client->observer_fd, type, client->kind, fd);
	pthread_setcancelstate(cancel_state, NULL);
}

struct vb_host *vb_hub_client_host(const struct vb_hub_client *client)
{
	return client->host;
}

const char *vb_hub_client_dir(const struct vb_hub_client *client)
{
	return client->dir;
}

int vb_hub_client_fd(const struct vb_hub_client *client)
{
	return client->fd;
}
