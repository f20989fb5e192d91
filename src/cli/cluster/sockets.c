#include "cli/cluster/sockets.h"

#include "util/log.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static struct sockaddr_un address_of(const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), VB_CLUSTER_DIR "/sockets/%s", name);
	return address;
}

int vb_cluster_listen(const char *name)
{
	struct sockaddr_un address = address_of(name);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), err;

	unlink(address.sun_path);
	if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    listen(fd, SOMAXCONN) == 0)
		return fd;
	err = vb_fail(errno, "cannot listen at %s", address.sun_path);
	close(fd);
	return err;
}

int vb_cluster_connect(const char *name)
{
	struct sockaddr_un address = address_of(name);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), err;

	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	err = vb_negative_errno(errno);
	close(fd);
	return err;
}

static unsigned count_hosts(void)
{
	unsigned count = 0;

	while (access(address_of(vb_host_name(count, 0).text).sun_path, F_OK) == 0)
		count++;
	return count;
}

int vb_cluster_find_host(const char *name)
{
	char own_name[HOST_NAME_MAX + 1] = "";
	unsigned host, count = count_hosts();
	struct vb_addr addr;
	int device;

	if (!vb_in_cluster()) {
		vb_warn("there is no %s outside a cluster; run this under 'verbena cluster --'",
			name);
		return -ENOENT;
	}
	if (!count)
		return vb_fail(errno, "only the user who started the cluster can reach its hosts");
	if (strcmp(name, "localhost") == 0 ||
	    (vb_addr_parse(&addr, name) && vb_addr_is_loopback(&addr))) {
		gethostname(own_name, sizeof(own_name));
		name = own_name;
	}
	if (vb_host_resolve(&addr, name) && vb_host_address_parse(&addr, &host, &device) &&
	    host < count)
		return (int)host;
	vb_warn("there is no host '%s': this cluster has host0 to host%u", name, count - 1);
	return -ENOENT;
}
