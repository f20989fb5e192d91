/* `verbena nvme nbd`. */
#include "cli/nvme/nvme.h"
#include "nbd/server.h"
#include "util/log.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define DEFAULT_DEPTH 64
#define MAX_DEPTH 255

static const struct vb_usage usage = {
	.command = "nvme nbd",
	.help = "Usage: verbena nvme nbd ADDRESS[:PORT] --unix PATH [OPTIONS]\n\n"
		"Offer a namespace over NBD until interrupted, to fio, qemu-img, QEMU, nbdcopy,\n"
		"nbdfuse and others. Their URI for it is "
		"nbd+unix:///?socket=PATH.\n" VB_NVME_HELP_PATHS "\n"
		"  --unix PATH                 the socket to make\n"
		"  --read-only                 refuse writes\n"
		"  --depth COUNT               requests in flight for each client (default "
		"64)\n" VB_NVME_IO_HELP,
	.options = (const struct option[]){ { "unix", required_argument, NULL, 'u' },
					    { "read-only", no_argument, NULL, 'r' },
					    { "depth", required_argument, NULL, 'd' },
					    VB_NVME_IO_OPTIONS,
					    { 0 } },
	.takes_operands = true,
};

struct nbd_order {
	struct vb_nvme_client client;
	const char *socket;
	struct sockaddr_un address;
	uint32_t depth;
	bool read_only;
};

static int parse(struct nbd_order *order, int argc, char **argv)
{
	struct vb_nvme_line line = { .usage = &usage, .argc = argc, .argv = argv };

	for (int code; (code = vb_nvme_client_option(&order->client, &line));) {
		if (code == 'u')
			order->socket = optarg;
		else if (code == 'd')
			order->depth = vb_nvme_count_option(&line, "--depth", MAX_DEPTH);
		else
			order->read_only = true;
	}
	if (!order->socket || !*order->socket || strcmp(order->socket, "-") == 0)
		return vb_usage_error(usage.command, "--unix PATH must name the socket to make");
	order->client.options.depth = VB_MAX(order->depth, 2 * DEFAULT_DEPTH - 1);
	order->client.options.buffer_size = VB_NBD_BUFFER_SIZE;
	return vb_nvme_client_prepare(&order->client, &line, NULL);
}

/* Removes the socket of a server that was killed, and nothing else. */
static int make_room(const char *path, struct sockaddr_un *address)
{
	struct stat status;
	bool is_dead;
	int fd;

	if (strlen(path) >= sizeof(address->sun_path))
		return vb_fail(ENAMETOOLONG, "a socket's path has at most %zu bytes, unlike %s",
			       sizeof(address->sun_path) - 1, path);
	memcpy(address->sun_path, path, strlen(path) + 1);
	if (lstat(path, &status) < 0)
		return 0;
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	is_dead = S_ISSOCK(status.st_mode) &&
		  connect(fd, (struct sockaddr *)address, sizeof(*address)) < 0 &&
		  errno == ECONNREFUSED;
	close(fd);
	if (is_dead)
		return unlink(path) < 0 ? vb_fail(errno, "cannot replace %s", path) : 0;
	vb_warn("%s %s", path,
		S_ISSOCK(status.st_mode) ? "is in use by another server"
					 : "exists, and is no socket");
	return -EEXIST;
}

static int serve(struct nbd_order *order, int listener, int stop_fd)
{
	struct vb_nvme_client *client = &order->client;
	struct vb_nbd_export export;

	if (listen(listener, SOMAXCONN) < 0)
		return vb_fail(errno, "cannot listen on %s", order->socket);
	vb_nbd_export_init(&export, client->host, client->nsid, order->read_only);
	printf("Serving namespace %u of %s on %s\n", client->nsid,
	       vb_nvme_get_info(client->host)->nqn, order->socket);
	vb_nvme_flush_announcement();
	return vb_nbd_serve(&export, listener, order->depth, stop_fd);
}

static int bind_and_serve(struct nbd_order *order, int stop_fd)
{
	int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), err;

	if (listener < 0)
		return vb_fail(errno, "cannot make a socket");
	if (bind(listener, (struct sockaddr *)&order->address, sizeof(order->address)) < 0) {
		err = vb_fail(errno, "cannot make the socket %s", order->socket);
	} else {
		err = serve(order, listener, stop_fd);
		unlink(order->socket);
	}
	close(listener);
	return err;
}

int vb_nvme_nbd_main(int argc, char **argv)
{
	struct nbd_order order = { .depth = DEFAULT_DEPTH, .address.sun_family = AF_UNIX };
	int status = parse(&order, argc, argv), stop_fd = -1;

	if (status)
		return status;
	status = make_room(order.socket, &order.address) ||
		 vb_nvme_client_connect(&order.client, false) ||
		 (stop_fd = vb_nvme_open_stop_signals()) < 0 || bind_and_serve(&order, stop_fd);
	vb_nvme_disconnect(order.client.host);
	if (stop_fd >= 0)
		close(stop_fd);
	return status;
}
