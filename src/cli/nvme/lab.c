/* `verbena lab fibre-cut --workload nvme`: the real target and host, one I/O at a time. */
#include "cli/lab/workload.h"
#include "cli/nvme/nvme.h"
#include "nvme/target/target.h"
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DISK_SIZE (4 << 20)
#define NQN "nqn.2014-08.org.nvmexpress:uuid:0d5f7c1e-6a42-4b0b-9c55-3e8f21a7d6b4"
/* Longer than a QP lasts under any policy, so that only the transport decides what happens. */
#define KEEP_ALIVE_MS 120000

struct client {
	struct vb_nvme_host *host;
	struct vb_nvme_io io;
	uint64_t count;
};

struct address {
	char text[64];
};

static struct address address_of(const struct vb_lab_site *site)
{
	struct address address;

	snprintf(address.text, sizeof(address.text), "[%s]:%u", site->server, site->port);
	return address;
}

static int make_disk(const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	int err =
		fd < 0 || ftruncate(fd, DISK_SIZE) < 0 ? vb_fail(errno, "cannot make %s", path) : 0;

	if (fd >= 0)
		close(fd);
	return err;
}

static int serve(const struct vb_lab_workload *workload VB_UNUSED, const struct vb_lab_site *site)
{
	char path[PATH_MAX + 32], *paths[] = { path };
	struct vb_nvme_target_config config = {
		.nqn = NQN, .paths = paths, .path_count = 1, .listen_count = 1
	};
	struct vb_nvme_target *target;
	int err;

	snprintf(path, sizeof(path), "%s/disk-%d.img", site->dir, getpid());
	err = make_disk(path);
	if (!err)
		err = vb_nvme_endpoint_parse(config.listen, address_of(site).text);
	if (!err)
		err = vb_nvme_target_open(&config, &target);
	if (err)
		return err;
	vb_lab_ready();
	err = vb_nvme_target_run(target, -1);
	vb_nvme_target_close(target);
	return err;
}

static int open_client(const struct vb_lab_workload *workload VB_UNUSED,
		       const struct vb_lab_site *site, void **opened)
{
	struct address address = address_of(site);
	const struct vb_nvme_options options = { .address = address.text,
						 .nqn = NQN,
						 .depth = 1,
						 .keep_alive_ms = KEEP_ALIVE_MS,
						 .io_timeout_ms = KEEP_ALIVE_MS,
						 .reconnect_ms = -1 };
	struct client *client = calloc(1, sizeof(*client));
	int err =
		client ? vb_nvme_connect(&options, &client->host) : vb_fail(ENOMEM, "cannot start");

	if (err) {
		free(client);
		return err;
	}
	client->io = (struct vb_nvme_io){ .nsid = 1,
					  .blocks = (site->size + 511) / 512,
					  .data = vb_nvme_buffer(client->host) };
	*opened = client;
	return 0;
}

/* Writes some blocks, then reads them, and so on through the disk. */
static int submit(void *opened)
{
	struct client *client = opened;
	uint32_t blocks = client->io.blocks;

	client->io.op = client->count % 2 ? VB_NVME_READ : VB_NVME_WRITE;
	client->io.lba = client->count++ / 2 % (DISK_SIZE / 512 / blocks) * blocks;
	return vb_nvme_submit(client->host, &client->io);
}

static int reap(void *opened, vb_time deadline VB_UNUSED)
{
	struct client *client = opened;
	struct vb_nvme_io *done;
	int count;

	while ((count = vb_nvme_wait(client->host, &done, 1, -1)) == 0)
		;
	return count > 0 && vb_nvme_check_status(done) ? -EIO : count;
}

static void close_client(void *opened)
{
	struct client *client = opened;

	vb_nvme_disconnect(client->host);
	free(client);
}

static struct vb_lab_workload nvme_workload = {
	.name = "nvme",
	.summary = "NVMe reads and writes",
	.serial = true,
	.serve = serve,
	.open = open_client,
	.submit = submit,
	.reap = reap,
	.close = close_client,
};
VB_LAB_WORKLOAD(nvme_workload)
