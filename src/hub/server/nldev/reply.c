/* Collects the messages of an answer, and sends them as fast as their reader takes them. */
#include "hub/server/nldev/nldev.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define MESSAGE_ROOM 16384
#define READER_PATIENCE (60 * VB_SECOND)

struct nldev_delivery {
	struct vb_hub *hub;
	struct vb_timer timer;
	vb_time progress_at;
	int fd;
	char *bytes;
	size_t length, sent;
};

static unsigned deliveries;

int64_t vb_nldev_asked(const struct vb_nldev_reply *reply, uint16_t type, int64_t otherwise)
{
	const struct vb_nldev_query *query = reply->query;
	size_t end = VB_MIN(query->header.nlmsg_len - NLMSG_HDRLEN, sizeof(query->attributes));
	struct nlattr attribute;
	uint32_t value;

	for (size_t at = 0; at + NLA_HDRLEN + sizeof(value) <= end;
	     at += NLA_ALIGN(VB_MAX(attribute.nla_len, NLA_HDRLEN))) {
		memcpy(&attribute, query->attributes + at, sizeof(attribute));
		memcpy(&value, query->attributes + at + NLA_HDRLEN, sizeof(value));
		if ((attribute.nla_type & NLA_TYPE_MASK) == type)
			return value;
	}
	return otherwise;
}

static void end_message(struct vb_nldev_reply *reply)
{
	if (reply->open)
		reply->length += reply->open->nlmsg_len;
	reply->open = NULL;
}

struct nlmsghdr *vb_nldev_begin(struct vb_nldev_reply *reply, uint16_t type)
{
	end_message(reply);
	if (reply->room - reply->length < MESSAGE_ROOM) {
		char *grown = realloc(reply->bytes, 2 * reply->room + MESSAGE_ROOM);

		if (!grown)
			return NULL;
		reply->bytes = grown;
		reply->room = 2 * reply->room + MESSAGE_ROOM;
	}
	reply->open = (void *)(reply->bytes + reply->length);
	*reply->open = (struct nlmsghdr){ NLMSG_HDRLEN, type, reply->is_dump ? NLM_F_MULTI : 0,
					  reply->query->header.nlmsg_seq, reply->query->port_id };
	return reply->open;
}

struct nlmsghdr *vb_nldev_begin_device(struct vb_nldev_reply *reply, unsigned device)
{
	struct nlmsghdr *message = vb_nldev_begin(reply, reply->query->header.nlmsg_type);

	if (message) {
		VB_NETLINK_PUT(message, RDMA_NLDEV_ATTR_DEV_INDEX, uint32_t, device);
		vb_netlink_put_string(message, RDMA_NLDEV_ATTR_DEV_NAME,
				      reply->client->config.devices[device].name);
	}
	return message;
}

static void deliver(struct vb_timer *timer, vb_time now)
{
	struct nldev_delivery *delivery = vb_container_of(timer, struct nldev_delivery, timer);

	while (delivery->sent < delivery->length) {
		const struct nlmsghdr *message = (void *)(delivery->bytes + delivery->sent);

		if (send(delivery->fd, message, message->nlmsg_len, MSG_DONTWAIT) < 0) {
			if (errno != EAGAIN || now - delivery->progress_at > READER_PATIENCE)
				break;
			vb_timer_set(&delivery->hub->loop.timers, timer, now + VB_MS);
			return;
		}
		delivery->sent += message->nlmsg_len;
		delivery->progress_at = now;
	}
	close(delivery->fd);
	free(delivery->bytes);
	free(delivery);
	deliveries--;
}

static int start_delivery(struct vb_nldev_reply *reply)
{
	struct sockaddr_nl reader = { .nl_family = AF_NETLINK, .nl_pid = reply->query->port_id };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_USERSOCK), err;
	struct nldev_delivery *delivery;

	if (fd < 0)
		return -errno;
	if (connect(fd, (struct sockaddr *)&reader, sizeof(reader)) < 0 ||
	    !(delivery = malloc(sizeof(*delivery)))) {
		err = -errno;
		close(fd);
		return err;
	}
	*delivery = (struct nldev_delivery){ .hub = reply->client->hub,
					     .timer.fire = deliver,
					     .progress_at = vb_now(),
					     .fd = fd,
					     .bytes = reply->bytes,
					     .length = reply->length };
	deliveries++;
	reply->bytes = NULL;
	deliver(&delivery->timer, vb_now());
	return 0;
}

/* A dump ends with NLMSG_DONE; anything else with an error, or an acknowledgement if asked for. */
static int add_ending(struct vb_nldev_reply *reply, int err)
{
	struct nlmsgerr ending = { err, reply->query->header };
	bool done = reply->is_dump && !err;
	size_t size = done ? sizeof(ending.error) : sizeof(ending);
	struct nlmsghdr *message;

	if (!done && !err && !(ending.msg.nlmsg_flags & NLM_F_ACK))
		return 0;
	message = vb_nldev_begin(reply, done ? NLMSG_DONE : NLMSG_ERROR);
	if (!message)
		return -ENOMEM;
	message->nlmsg_flags = done ? NLM_F_MULTI : NLM_F_CAPPED;
	memcpy(NLMSG_DATA(message), &ending, size);
	message->nlmsg_len += size;
	return 0;
}

int vb_nldev_finish(struct vb_nldev_reply *reply, int err)
{
	if (err) {
		reply->open = NULL;
		reply->length = 0;
	}
	err = add_ending(reply, err);
	end_message(reply);
	err = err ? err : start_delivery(reply);
	free(reply->bytes);
	return err;
}

bool vb_nldev_is_sending(void)
{
	return deliveries > 0;
}
