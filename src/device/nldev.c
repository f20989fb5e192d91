#include "device/nldev.h"

#include "hub/protocol/nldev.h"
#include "util/log.h"

#include <errno.h>
#include <rdma/rdma_netlink.h>
#include <stdlib.h>

/* Netlink ignores SO_RCVLOWAT, so this value of it can mark our sockets. */
#define MARK 0x4e4c4456
/* For a process that does not answer the census, and so is probably stopped. */
#define CENSUS_PATIENCE (2 * VB_SECOND)

int vb_nldev_open(int type)
{
	int fd = socket(AF_NETLINK, type, NETLINK_USERSOCK);

	if (fd < 0)
		return vb_negative_errno(errno);
	setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ MARK }, sizeof(int));
	return fd;
}

bool vb_nldev_is_socket(int fd)
{
	socklen_t size = sizeof(int);
	int mark;

	return getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &mark, &size) == 0 && mark == MARK;
}

/* Asking sends no packet, and must not start a capture or a plan of faults. */
static int open_link(struct vb_hub_client **client)
{
	const struct vb_config *config = vb_config_get();
	struct vb_config *plain = config ? malloc(sizeof(*plain)) : NULL;
	int err;

	if (!plain)
		return vb_negative_errno(errno);
	*plain = *config;
	plain->wire = false;
	*plain->faults = *plain->capture = '\0';
	err = vb_hub_client_open(client, plain);
	free(plain);
	return err;
}

static int ask(struct vb_hub_client *client, struct vb_nldev_query *query)
{
	struct vb_call call = { .type = VB_NLDEV_QUERY,
				.request = query,
				.request_size = sizeof(*query) };
	struct vb_call census = { .type = VB_NLDEV_CALL_CENSUS,
				  .reply = &query->census,
				  .reply_size = sizeof(query->census) };
	vb_time deadline = vb_now() + CENSUS_PATIENCE;
	int err = vb_hub_client_call(client, &call);

	if (err != -EAGAIN)
		return err;
	err = vb_hub_client_call(client, &census);
	while (!err || err == -EAGAIN) {
		vb_sleep(VB_MS);
		query->impatient = vb_now() > deadline;
		err = vb_hub_client_call(client, &call);
		if (!err)
			break;
	}
	return err;
}

int vb_nldev_send(int fd, const void *request, size_t size)
{
	struct vb_nldev_query query = { 0 };
	struct sockaddr_nl name = { 0 };
	struct vb_hub_client *client;
	int err;

	if (size < sizeof(query.header) || size > sizeof(query.header) + sizeof(query.attributes))
		return -EMSGSIZE;
	memcpy((char *)&query + offsetof(struct vb_nldev_query, header), request, size);
	/* librdmacm asks this as it starts, and after a refusal opens the path that we serve. */
	if (query.header.nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET_CHARDEV))
		return -EOPNOTSUPP;
	if (getsockname(fd, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }) < 0)
		return vb_negative_errno(errno);
	query.port_id = name.nl_pid;
	query.header.nlmsg_len = VB_MIN(query.header.nlmsg_len, (uint32_t)size);
	err = open_link(&client);
	if (err)
		return err;
	err = ask(client, &query);
	vb_hub_client_close(client);
	return err;
}
