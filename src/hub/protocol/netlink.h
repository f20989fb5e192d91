/* Building netlink messages, in a buffer that the caller owns. */
#pragma once

#include "util/base.h"

#include <linux/netlink.h>
#include <string.h>

/* Appends an attribute to a message, whose buffer has room. */
static inline struct nlattr *vb_netlink_put(struct nlmsghdr *message, uint16_t type,
					    const void *value, size_t size)
{
	struct nlattr *attribute = (void *)((char *)message + message->nlmsg_len);

	memset(attribute, 0, NLA_HDRLEN + NLA_ALIGN(size));
	*attribute = (struct nlattr){ (uint16_t)(NLA_HDRLEN + size), type };
	if (size)
		memcpy(attribute + 1, value, size);
	message->nlmsg_len += NLA_HDRLEN + NLA_ALIGN(size);
	return attribute;
}

#define VB_NETLINK_PUT(message, type, c_type, value)                                               \
	vb_netlink_put(message, type, &(c_type){ value }, sizeof(c_type))

static inline void vb_netlink_put_string(struct nlmsghdr *message, uint16_t type, const char *text)
{
	vb_netlink_put(message, type, text, strlen(text) + 1);
}

static inline struct nlattr *vb_netlink_begin_nest(struct nlmsghdr *message, uint16_t type)
{
	return vb_netlink_put(message, type, NULL, 0);
}

/* Makes an attribute hold all that have been appended after it. */
static inline void vb_netlink_end_nest(struct nlmsghdr *message, struct nlattr *nest)
{
	nest->nla_len = (uint16_t)((char *)message + message->nlmsg_len - (char *)nest);
}
