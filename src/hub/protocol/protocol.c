#include "hub/protocol/protocol.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(VB_CALL_MAX_FDS * sizeof(int))];
};

int vb_message_send(int socket_fd, struct vb_message *message)
{
	struct iovec parts[] = { { &message->header, sizeof(message->header) },
				 { message->body, message->size } };
	struct msghdr packet = { .msg_iov = parts, .msg_iovlen = VB_LEN(parts) };
	size_t fd_bytes = message->fd_count * sizeof(int);
	union rights rights = { .bytes = { 0 } };

	if (fd_bytes) {
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		rights.header.cmsg_len = CMSG_LEN(fd_bytes);
		memcpy(rights.bytes + CMSG_LEN(0), message->fds, fd_bytes);
		packet.msg_control = &rights;
		packet.msg_controllen = CMSG_SPACE(fd_bytes);
	}
	return sendmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int vb_message_receive(int socket_fd, struct vb_message *message)
{
	struct iovec parts[] = { { &message->header, sizeof(message->header) },
				 { message->body, message->size } };
	union rights rights = { .bytes = { 0 } };
	struct msghdr packet = { .msg_iov = parts,
				 .msg_iovlen = VB_LEN(parts),
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights) };
	ssize_t length = recvmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	int err;

	message->size = message->fd_count = 0;
	if (length < 0)
		return errno == EAGAIN || errno == EINTR ? -EAGAIN : -EIO;
	if (packet.msg_controllen && rights.header.cmsg_type == SCM_RIGHTS) {
		message->fd_count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(message->fds, rights.bytes + CMSG_LEN(0), message->fd_count * sizeof(int));
	}
	if ((size_t)length < sizeof(message->header))
		err = -EIO;
	else if (packet.msg_flags & MSG_TRUNC)
		err = -EMSGSIZE;
	else
		err = packet.msg_flags & MSG_CTRUNC ? -EMFILE : 0;
	if (err) {
		vb_close_all(message->fds, message->fd_count);
		message->fd_count = 0;
		return err;
	}
	message->size = (size_t)length - sizeof(message->header);
	return 0;
}

void vb_close_all(const int *fds, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (fds[i] >= 0)
			close(fds[i]);
}

int vb_socket_peer(int socket_fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
		return -errno;
	return peer.uid == geteuid() ? peer.pid : -EACCES;
}

bool vb_await_input(int fd)
{
	struct pollfd input = { .fd = fd, .events = POLLIN };
	vb_time waited = 0;

	while (waited < VB_HUB_PATIENCE) {
		vb_time start = vb_now();

		if (poll(&input, 1, 1000) > 0)
			return true;
		/* Time for which the whole machine, or we, stood still is not the hub's fault. */
		waited += VB_MIN(vb_now() - start, VB_SECOND);
	}
	return false;
}
