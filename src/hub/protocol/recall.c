#include "hub/protocol/recall.h"

#include "hub/protocol/protocol.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

socklen_t vb_recall_address(struct sockaddr_un *address, const char *dir, const char *name)
{
	char *text = address->sun_path + 1, real[PATH_MAX];

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	snprintf(text, sizeof(address->sun_path) - 1, "verbena-%u-%016llx/%s", geteuid(),
		 (unsigned long long)vb_rundir_hash(realpath(dir, real) ? real : dir), name);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(text));
}

static bool recall(const char *dir, const char *name)
{
	struct sockaddr_un address;
	socklen_t length = vb_recall_address(&address, dir, name);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	bool answered = fd >= 0 && connect(fd, (struct sockaddr *)&address, length) == 0 &&
			vb_socket_peer(fd) >= 0 && vb_await_input(fd);

	vb_close_all(&fd, 1);
	return answered;
}

bool vb_recall_hubs(const char *dir)
{
	FILE *sockets = fopen("/proc/thread-self/net/unix", "re");
	int dir_fd = open(dir, O_PATH | O_CLOEXEC);
	struct sockaddr_un stem;
	bool any = false;
	char line[256];

	vb_recall_address(&stem, dir, "");
	while (sockets && fgets(line, sizeof(line), sockets)) {
		char *name = strstr(line, stem.sun_path + 1);

		if (!name)
			continue;
		name += strlen(stem.sun_path + 1);
		name[strcspn(name, "\n")] = '\0';
		if (faccessat(dir_fd, name, F_OK, 0) < 0)
			any |= recall(dir, name);
	}
	vb_close_all(&dir_fd, 1);
	if (sockets)
		fclose(sockets);
	return any;
}
