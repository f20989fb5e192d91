/* Answers to RDMA netlink's questions, in the forms of Linux's <rdma/rdma_netlink.h>. */
#pragma once

#include "hub/protocol/netlink.h"
#include "hub/protocol/nldev.h"
#include "hub/server/hub.h"

#include <rdma/rdma_netlink.h>

/* A message with room for more entries stays below this, since readers use buffers of a page. */
#define VB_NLDEV_FULL 3500

/* A question, and the messages that answer it. */
struct vb_nldev_reply {
	const struct vb_client *client;
	const struct vb_nldev_query *query;
	bool is_dump;
	char *bytes;
	size_t length, room; /* `length` omits the open message */
	struct nlmsghdr *open;
};

/* reply.c */

/* The value of one of the question's attributes, or `otherwise`. */
int64_t vb_nldev_asked(const struct vb_nldev_reply *reply, uint16_t type, int64_t otherwise);

/* Ends the open message, and opens one with this type. NULL if memory is short. */
struct nlmsghdr *vb_nldev_begin(struct vb_nldev_reply *reply, uint16_t type);

/* The same for an answer about one of the client's devices, which it names. */
struct nlmsghdr *vb_nldev_begin_device(struct vb_nldev_reply *reply, unsigned device);

/* Closes the answer with `err`, 0 or a negative errno, and sends it. It takes `reply->bytes`. */
int vb_nldev_finish(struct vb_nldev_reply *reply, int err);

/* Whether some reader has yet to make room for the rest of its answer. */
bool vb_nldev_is_sending(void);

/* Each of the rest answers for one device, and returns 0 or a negative errno. */

/* devices.c */
int vb_nldev_describe_device(struct vb_nldev_reply *reply, unsigned device);
int vb_nldev_describe_port(struct vb_nldev_reply *reply, unsigned device);
int vb_nldev_describe_counters(struct vb_nldev_reply *reply, unsigned device);

/* resources.c */
int vb_nldev_summarise(struct vb_nldev_reply *reply, unsigned device);
int vb_nldev_list(struct vb_nldev_reply *reply, unsigned device);

/* Takes a page of a process's answer to a census. */
int vb_census_take(const struct vb_client *client, const struct vb_census_page *page, size_t size);
void vb_census_forget(const struct vb_client *client);
/* A process that has yet to answer this census, or NULL. */
const struct vb_client *vb_census_awaited(struct vb_hub *hub, uint32_t census);
