#include "hub/protocol/client.h"

#include "hub/protocol/protocol.h"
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
#include <unistd.h>

/* Each try but the last met a hub that was just leaving. */
#define OPEN_TRIES 50

struct vb_link {
	pthread_mutex_t lock; /* one call at a time */
	int fd;
	struct vb_host *host;
};

static int await_reply(struct vb_link *link, struct vb_message *reply)
{
	size_t room = reply->size;
	int err = -EAGAIN;

	while (err == -EAGAIN && vb_await_input(link->fd)) {
		reply->size = room;
		err = vb_message_receive(link->fd, reply);
	}
	if (err != -EAGAIN)
		return err;
	/* A late reply would be taken for the next call's, so the link is finished. */
	vb_warn("the hub has not answered for %s; is it stopped?",
		vb_format_duration(VB_HUB_PATIENCE).text);
	shutdown(link->fd, SHUT_RDWR);
	return -ETIMEDOUT;
}

static int exchange(struct vb_link *link, struct vb_call *call)
{
	struct vb_message message = { .header.type = call->type,
				      .body = (void *)call->request,
				      .size = call->request_size,
				      .fd_count = call->fd_count };
	int err;

	for (size_t i = 0; i < call->fd_count; i++)
		message.fds[i] = call->fds[i];
	err = vb_message_send(link->fd, &message);
	if (err)
		return err == -EPIPE || err == -ECONNRESET || err == -ENOTCONN ? -EIO : err;

	message.body = call->reply;
	message.size = call->reply_size;
	err = await_reply(link, &message);
	if (err)
		return err;
	call->reply_size = message.size;
	call->reply_fd_count = message.fd_count;
	memcpy(call->reply_fds, message.fds, sizeof(message.fds));
	if (*message.header.explanation)
		vb_warn("%.*s", VB_EXPLANATION_BYTES, message.header.explanation);
	return message.header.result;
}

int vb_link_call(struct vb_link *link, struct vb_call *call)
{
	int cancel_state, result;

	call->reply_fd_count = 0;
	if (call->request_size > VB_CALL_MAX_BYTES || call->fd_count > VB_CALL_MAX_FDS)
		return -EMSGSIZE;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&link->lock);
	result = exchange(link, call);
	pthread_mutex_unlock(&link->lock);
	pthread_setcancelstate(cancel_state, NULL);
	return result;
}

/* -ESRCH if the hub left without answering. */
static int greet(struct vb_link *link, const struct vb_hello *hello)
{
	struct vb_call call = { .type = VB_HOST_HELLO,
				.request = hello,
				.request_size = sizeof(*hello) };
	int err;

	if (vb_socket_peer(link->fd) < 0)
		return vb_fail(EACCES, "the hub in %s is another user's", hello->config.dir);
	err = exchange(link, &call);
	if (err == -EMFILE)
		return vb_fail(EMFILE, "cannot link to the hub");
	if (err)
		return err == -EIO ? -ESRCH : err;
	link->host = vb_memfd_map(call.reply_fds[0], sizeof(*link->host));
	if (!link->host)
		err = vb_fail(errno, "cannot map the hub's memory");
	vb_close_all(call.reply_fds, call.reply_fd_count);
	return err;
}

/* -ESRCH if no hub is there. */
static int try_link(struct vb_link *link, const struct vb_hello *hello, int dir_fd)
{
	struct sockaddr_un address = vb_hub_address(&hello->config, dir_fd);
	int err;

	link->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (link->fd < 0)
		return vb_fail(errno, "cannot create a socket for the hub");
	if (connect(link->fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		err = greet(link, hello);
	else if (errno == ENOENT || errno == ECONNREFUSED)
		err = -ESRCH;
	else
		err = vb_fail(errno, "cannot reach the hub in %s", hello->config.dir);
	if (err)
		close(link->fd);
	return err;
}

static int establish(struct vb_link *link, const struct vb_hello *hello)
{
	int dir_fd = vb_rundir_open(hello->config.dir);
	int err = dir_fd < 0 ? dir_fd : try_link(link, hello, dir_fd);

	for (int tries = 0; err == -ESRCH && !hello->visitor; tries++) {
		if (tries == OPEN_TRIES) {
			err = vb_fail(ETIMEDOUT, "no hub in %s would answer", hello->config.dir);
			break;
		}
		vb_sleep(VB_MS * tries * tries / 8);
		err = vb_spawn_hub(&hello->config);
		if (!err)
			err = try_link(link, hello, dir_fd);
	}
	vb_close_all(&dir_fd, 1);
	return err;
}

static int open_link(struct vb_link **result, const struct vb_config *config, bool visitor)
{
	struct vb_hello *hello = calloc(1, sizeof(*hello));
	struct vb_link *link = calloc(1, sizeof(*link));
	int cancel_state, err = -ENOMEM;

	if (hello && link) {
		hello->version = VB_PROTOCOL_VERSION;
		hello->layout = VB_LAYOUT;
		hello->visitor = visitor;
		hello->config = *config;
		snprintf(hello->program, VB_PROGRAM_BYTES, "%s", program_invocation_short_name);
		pthread_mutex_init(&link->lock, NULL);
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
		err = establish(link, hello);
		pthread_setcancelstate(cancel_state, NULL);
	}
	free(hello);
	if (err)
		free(link);
	else
		*result = link;
	return err;
}

int vb_link_open(struct vb_link **link, const struct vb_config *config)
{
	return open_link(link, config, false);
}

int vb_link_visit(struct vb_link **link, const struct vb_config *config)
{
	return open_link(link, config, true);
}

int vb_link_visit_all(const char *dir,
		      int (*visit)(struct vb_link *, const struct vb_config *, void *),
		      void *argument)
{
	struct vb_config config = { .kind = VB_KIND_ROCE };
	struct dirent **entries;
	int count = scandir(dir, &entries, NULL, alphasort), visited = 0, err = 0;

	if (count < 0)
		return errno == ENOENT ? 0 : vb_fail(errno, "cannot list %s", dir);
	snprintf(config.dir, sizeof(config.dir), "%s", dir);
	for (int i = 0; i < count; i++) {
		struct vb_link *link;

		if (err >= 0 && vb_hub_file_parse(&config, entries[i]->d_name)) {
			err = vb_link_visit(&link, &config);
			if (!err) {
				err = visit(link, &config, argument);
				vb_link_close(link);
				visited++;
			} else if (err == -ESRCH) {
				err = 0;
			}
		}
		free(entries[i]);
	}
	free(entries);
	return err < 0 ? err : visited;
}

void vb_link_close(struct vb_link *link)
{
	int cancel_state;

	if (!link)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	munmap(link->host, sizeof(*link->host));
	close(link->fd);
	free(link);
	pthread_setcancelstate(cancel_state, NULL);
}

struct vb_host *vb_link_host(const struct vb_link *link)
{
	return link->host;
}

int vb_link_fd(const struct vb_link *link)
{
	return link->fd;
}
