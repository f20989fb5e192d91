#include "hub/protocol/roce.h"

#include <errno.h>
#include <stdio.h>

int vb_roce_borrow_socket(struct vb_hub_client *client, const struct vb_addr *addr, bool optional)
{
	struct vb_roce_socket_loan lending = { *addr, optional };
	struct vb_call call = {
		.type = VB_ROCE_LEND,
		.request = &lending,
		.request_size = sizeof(lending),
	};
	int err = vb_hub_client_call(client, &call);

	if (err < 0)
		return err;
	return call.reply_fd_count == 1 ? call.reply_fds[0] : -EMFILE;
}

int vb_roce_check_route(const struct vb_config *config, const struct vb_addr *local,
			const struct vb_addr *remote, char *reason, size_t size)
{
	struct vb_addr_text to = vb_addr_format(remote), from = vb_addr_format(local);

	if (!*config->netdev && !vb_addr_is_loopback(remote) && !vb_addr_equal(local, remote)) {
		snprintf(reason, size,
			 "%s is not on this host: name the interface that leads to it with "
			 "--netdev ('ip route get %s' shows which)",
			 to.text, to.text);
		return ENETUNREACH;
	}
	if (vb_addr_is_ipv4(local) != vb_addr_is_ipv4(remote)) {
		snprintf(reason, size,
			 "cannot reach %s from %s: choose a source GID of the same IP version "
			 "('ibv_devinfo -v' lists them)",
			 to.text, from.text);
		return ENETUNREACH;
	}
	return 0;
}
