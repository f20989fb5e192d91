/* Building netlink messages, in a buffer that the caller owns. */
#pragma once

#include "util/base.h"

#include <linux/netlink.h>
#include <string.h>

/* Appends an attribute to a message, whose buffer has room. Returns it, for vb_netlink_end_nest. */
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

/* Makes an attribute hold all that have been appended after it. */
static inline void vb_netlink_end_nest(struct nlmsghdr *message, struct nlattr *nest)
{
	nest->nla_len = (uint16_t)((char *)message + message->nlmsg_len - (char *)nest);
}
