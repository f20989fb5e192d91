/* `verbena nvme nbd`: it becomes nbdkit, with the plug-in of src/nbd. */
#include "cli/nvme/nvme.h"
#include "hub/protocol/locate.h"
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define PLUGIN_NAME "nbdkit-verbena-plugin.so"
#define DEFAULT_DEPTH 16
#define MAX_DEPTH 255
#define MOST_WORDS 24

static const struct vb_usage usage = {
	.command = "nvme nbd",
	.help = "Usage: verbena nvme nbd ADDRESS[:PORT] --unix PATH [OPTIONS]\n\n"
		"Offer a namespace over NBD until interrupted, to fio, qemu-img, QEMU, nbdcopy,\n"
		"nbdfuse and others. Their URI for it is nbd+unix:///?socket=PATH. It needs "
		"nbdkit.\n" VB_NVME_HELP_PATHS "\n"
		"  --unix PATH                 the socket to make\n"
		"  --read-only                 refuse writes\n"
		"  --depth COUNT               requests in flight for each client (default "
		"16)\n" VB_NVME_IO_HELP,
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
	uint32_t depth;
	bool read_only;

	char *words[MOST_WORDS]; /* nbdkit's command line */
	size_t word_count;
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
	/* To nbdkit, '-' is a socket of its own choosing. */
	if (!order->socket || !*order->socket || strcmp(order->socket, "-") == 0)
		return vb_usage_error(usage.command, "--unix PATH must name the socket to make");
	return vb_nvme_client_prepare(&order->client, &line, NULL);
}

/* Removes the socket of a server that was killed, and nothing else. */
static int make_room(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct stat status;
	bool is_dead;
	int fd;

	if (strlen(path) >= sizeof(address.sun_path))
		return vb_fail(ENAMETOOLONG, "a socket's path has at most %zu bytes, unlike %s",
			       sizeof(address.sun_path) - 1, path);
	if (lstat(path, &status) < 0)
		return 0;
	strcpy(address.sun_path, path);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	is_dead = S_ISSOCK(status.st_mode) &&
		  connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 &&
		  errno == ECONNREFUSED;
	close(fd);
	if (is_dead)
		return unlink(path) < 0 ? vb_fail(errno, "cannot replace %s", path) : 0;
	vb_warn("%s %s", path,
		S_ISSOCK(status.st_mode) ? "is in use by another server"
					 : "exists, and is no socket");
	return -EEXIST;
}

/* It lies beside the library. */
static int find_plugin(char path[PATH_MAX])
{
	char library[PATH_MAX];
	int err = vb_locate_library(library, vb_self_path());

	if (err)
		return err;
	snprintf(path, PATH_MAX, "%s/" PLUGIN_NAME, dirname(library));
	if (access(path, R_OK) == 0)
		return 0;
	return vb_fail(errno,
		       "Verbena was built without nbdkit's header (nbdkit-plugin-dev): no %s",
		       path);
}

VB_PRINTF(2, 3) static void add_word(struct nbd_order *order, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (vasprintf(&order->words[order->word_count++], format, args) < 0)
		exit(vb_log_failure(ENOMEM, "cannot start") != 0);
	va_end(args);
}

static void compose(struct nbd_order *order, const char *plugin)
{
	const struct vb_nvme_options *options = &order->client.options;

	add_word(order, "nbdkit");
	add_word(order, "--foreground");
	add_word(order, "--unix=%s", order->socket);
	add_word(order, "--threads=%u", order->depth);
	if (order->read_only)
		add_word(order, "--readonly");
	add_word(order, "--filter=blocksize");
	add_word(order, "%s", plugin);
	add_word(order, "address=%s", options->address);
	add_word(order, "socket=%s", order->socket);
	add_word(order, "namespace=%u", order->client.nsid);
	add_word(order, "depth=%u", VB_MAX(order->depth, 4 * DEFAULT_DEPTH));
	add_word(order, "reconnect-ms=%d", options->reconnect_ms);
	add_word(order, "io-timeout-ms=%u", options->io_timeout_ms);
	add_word(order, "flags=%u", options->flags);
	if (options->nqn)
		add_word(order, "nqn=%s", options->nqn);
	if (options->host_nqn)
		add_word(order, "host-nqn=%s", options->host_nqn);
}

/* nbdkit refuses to start without all three, and exec would close their stand-ins. */
static int open_standard_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		int null = fcntl(fd, F_GETFD) ? open("/dev/null", O_RDWR | O_CLOEXEC) : fd;

		if (null < 0 || dup2(null, fd) < 0)
			return vb_fail(errno, "cannot open /dev/null");
	}
	return 0;
}

int vb_nvme_nbd_main(int argc, char **argv)
{
	static struct nbd_order order = { .depth = DEFAULT_DEPTH };
	int status = parse(&order, argc, argv);
	char plugin[PATH_MAX];

	if (status)
		return status;
	if (find_plugin(plugin) || make_room(order.socket) || open_standard_streams())
		return 1;
	compose(&order, plugin);
	execvp("nbdkit", order.words);
	/* Some distributions keep it where an ordinary user's PATH may not reach. */
	execv("/usr/sbin/nbdkit", order.words);
	vb_log_failure(errno, "cannot run nbdkit, which this command needs; install that package");
	return 1;
}
