/* Opening, finding and closing event channels. */
#include "hub/server/cm/id.h"

#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The most recently used comes first. */
static struct vb_list channels = { &channels, &channels };

static void close_channel(struct vb_channel *channel)
{
	while (!vb_list_empty(&channel->ids))
		vb_id_destroy(vb_container_of(channel->ids.next, struct vb_id, in_channel));
	vb_loop_unwatch(&channel->client->hub->loop, &channel->pipe);
	close(channel->pipe.fd);
	vb_list_remove(&channel->link);
	free(channel);
}

static void reader_left(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	close_channel(vb_container_of(watch, struct vb_channel, pipe));
}

static int adopt_pipe(struct vb_client *client, int fd)
{
	struct vb_channel *channel;
	struct stat status;
	int err;

	if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 || fchmod(fd, VB_CHANNEL_MODE) < 0 ||
	    fstat(fd, &status) < 0)
		return vb_negative_errno(errno);
	/* Spares the user's allowance of pipe buffers; the default size works too. */
	fcntl(fd, F_SETPIPE_SZ, 1);
	channel = malloc(sizeof(*channel));
	if (!channel)
		return -ENOMEM;
	*channel = (struct vb_channel){ .client = client,
					.inode = status.st_ino,
					.pipe = { .fd = fd, .ready = reader_left } };
	vb_list_init(&channel->ids);
	vb_list_init(&channel->events);
	err = vb_loop_watch(&client->hub->loop, &channel->pipe, EPOLLERR);
	if (err) {
		free(channel);
		return err;
	}
	vb_list_append(channels.next, &channel->link);
	return 0;
}

int vb_channel_open(struct vb_client *client)
{
	int ends[2], err;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return vb_hub_explain(client, errno, "the hub cannot make another event channel");
	err = vb_hub_may_keep(ends[1]) ? adopt_pipe(client, ends[1]) : -EMFILE;
	if (!err)
		return ends[0];
	close(ends[0]);
	close(ends[1]);
	return vb_hub_explain(client, -err, "the hub cannot set up an event channel");
}

struct vb_channel *vb_channel_find(uint64_t inode)
{
	vb_list_for_each(node, &channels) {
		struct vb_channel *channel = vb_container_of(node, struct vb_channel, link);

		if (channel->inode == inode) {
			vb_list_remove(node);
			vb_list_append(channels.next, node);
			return channel;
		}
	}
	return NULL;
}

void vb_channel_close_all(const struct vb_client *client)
{
	vb_list_for_each_safe(node, &channels) {
		struct vb_channel *channel = vb_container_of(node, struct vb_channel, link);

		if (!client || channel->client == client)
			close_channel(channel);
	}
}
