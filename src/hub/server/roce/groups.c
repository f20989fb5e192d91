#include "hub/server/roce/groups.h"

#include "transport/roce/io/udp.h"
#include "transport/roce/proto/packet.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* Only sockets of this user that agree to share would let us in, and that is how a hub's are. */
static bool is_held_by_a_hub(const struct vb_addr *addr, unsigned ifindex)
{
	int fd = vb_udp_open_next(addr, ifindex);

	return fd >= 0 && close(fd) == 0;
}

static const char *likely_owner(const struct vb_addr *addr, unsigned ifindex)
{
	if (is_held_by_a_hub(addr, ifindex))
		return "another Verbena hub has it: use the same VERBENA_DIR, or another --address";
	if (access("/sys/module/rdma_rxe", F_OK) == 0)
		return "Linux's rdma_rxe module may have it: unload that, or use a network "
		       "namespace";
	return "find its owner with 'ss -ulpn', or use another --address";
}

static int explain(struct vb_client *client, int err, const struct vb_addr *addr, unsigned ifindex)
{
	if (!client)
		return -err;
	if (err != EADDRINUSE)
		return vb_hub_explain(client, err, "cannot bind UDP port %d of %s", VB_ROCE_PORT,
				      vb_addr_format(addr).text);
	vb_hub_explain(client, 0, "UDP port %d of %s is in use (%s)", VB_ROCE_PORT,
		       vb_addr_format(addr).text, likely_owner(addr, ifindex));
	return -err;
}

int vb_group_open(struct vb_socket_group **result, const struct vb_addr *addr, unsigned ifindex,
		  struct vb_client *client)
{
	int fd = vb_udp_open_first(addr, ifindex);
	struct vb_socket_group *group;

	if (fd < 0)
		return explain(client, -fd, addr, ifindex);
	group = malloc(sizeof(*group));
	if (!group) {
		close(fd);
		return -ENOMEM;
	}
	vb_udp_enlarge(fd);
	*group = (struct vb_socket_group){
		.addr = *addr, .watch.fd = fd, .count = 1, .fds = { fd }
	};
	*result = group;
	return 0;
}

void vb_group_close(struct vb_socket_group *group)
{
	while (group->count)
		close(group->fds[--group->count]);
	free(group);
}

int vb_group_socket(struct vb_socket_group *group, uint32_t slot, unsigned ifindex)
{
	int err;

	while (group->count <= slot) {
		int fd = vb_udp_open_next(&group->addr, ifindex);

		if (fd < 0)
			return fd;
		group->fds[group->count++] = fd;
		/* Until there is a program, the kernel spreads packets by their hash. */
		err = vb_udp_steer(fd, group->count);
		if (err) {
			close(group->fds[--group->count]);
			return err;
		}
	}
	vb_udp_drain(group->fds[slot]);
	return group->fds[slot];
}
