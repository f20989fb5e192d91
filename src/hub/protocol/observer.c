#include "hub/protocol/observer.h"

#include "hub/protocol/protocol.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

socklen_t vb_observer_abstract_address(struct sockaddr_un *address, const char *path)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "%s", basename(path));
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
			   strlen(address->sun_path + 1));
}

/* The path may be too long for a socket's address. */
static bool connect_by_path(int fd, const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int path_fd = open(path, O_PATH | O_CLOEXEC);
	bool connected;

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", path_fd);
	connected = path_fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0;
	vb_close_all(&path_fd, 1);
	return connected;
}

/* Anybody may take an abstract name, and queue memory is only for those who could read it anyway.
 */
static bool connect_by_name(int fd, const char *path)
{
	struct sockaddr_un address;
	socklen_t length = vb_observer_abstract_address(&address, path),
		  size = sizeof(struct ucred);
	struct ucred peer;

	return connect(fd, (struct sockaddr *)&address, length) == 0 &&
	       getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
	       (peer.uid == 0 || peer.uid == geteuid());
}

int vb_observer_connect(const char *path)
{
	int fd = path && *path ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)
			       : -1;

	if (fd < 0 || connect_by_path(fd, path) || connect_by_name(fd, path))
		return fd;
	close(fd);
	return -1;
}

void vb_observer_show(int observer_fd, enum vb_observer_message type, enum vb_kind kind, int fd)
{
	struct vb_observer_note note = { VB_LAYOUT, kind };
	struct vb_message message = { .header.type = type,
				      .body = &note,
				      .size = sizeof(note),
				      .fds = { fd },
				      .fd_count = 1 };

	if (observer_fd >= 0)
		vb_message_send(observer_fd, &message);
}
