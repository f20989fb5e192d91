/* The service that keeps the devices' files. */
#include "hub/protocol/sysfs.h"
#include "hub/server/internal.h"
#include "hub/server/sysfs/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* How far behind the counters of a tree that is kept current may be. */
#define KEEP_INTERVAL (100 * VB_MS)

/* A client whose whole tree is kept current. */
struct kept_tree {
	struct vb_list link;
	struct vb_client *client;
	struct vb_timer timer;
	uint64_t progress; /* as last written */
};

static struct vb_list kept_trees = { &kept_trees, &kept_trees };

/* Returns a positive errno. */
static int refresh(const struct vb_client *client, const char *wanted, bool deep)
{
	int dir_fd = vb_hub_state(client->hub)->hub_lock.dir_fd;
	struct vb_sysfs_root root = vb_sysfs_root(&client->config);
	struct vb_tree tree = { .wanted = wanted, .deep = deep };

	mkdirat(dir_fd, vb_hub_file(&client->config, VB_VIEW_SUFFIX).name, 0700);
	mkdirat(dir_fd, root.name, 0700);
	tree.root_fd = openat(dir_fd, root.name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (tree.root_fd < 0)
		return errno;
	vb_sysfs_describe(&tree, client);
	close(tree.root_fd);
	return tree.err;
}

/* A sum that grows whenever any of the client's files would change. */
static uint64_t progress_of(const struct vb_client *client)
{
	uint64_t sum = vb_load(&client->hub->host->port_version), totals[VB_COUNTER_COUNT];

	for (unsigned i = 0; i < client->config.device_count; i++) {
		vb_processes_count(vb_hub_state(client->hub), client->ports[i], totals);
		for (size_t counter = 0; counter < VB_COUNTER_COUNT; counter++)
			sum += totals[counter];
	}
	return sum;
}

static void keep_current(struct vb_timer *timer, vb_time now)
{
	struct kept_tree *kept = vb_container_of(timer, struct kept_tree, timer);
	uint64_t progress = progress_of(kept->client);

	if (progress != kept->progress && !refresh(kept->client, "sys/class/infiniband", true))
		kept->progress = progress;
	vb_timer_set(&kept->client->hub->loop.timers, timer, now + KEEP_INTERVAL);
}

static int keep(struct vb_client *client)
{
	uint64_t progress = progress_of(client);
	int err = refresh(client, "sys", true);
	struct kept_tree *kept;

	err = err ? err : refresh(client, "dev", true);
	if (err)
		return err;
	kept = malloc(sizeof(*kept));
	if (!kept)
		return ENOMEM;
	*kept = (struct kept_tree){ .client = client,
				    .timer.fire = keep_current,
				    .progress = progress };
	vb_list_append(&kept_trees, &kept->link);
	vb_timer_set(&client->hub->loop.timers, &kept->timer, vb_now() + KEEP_INTERVAL);
	return 0;
}

static int serve(struct vb_hub *hub, struct vb_serve *call)
{
	const char *path = call->request;
	int err;

	if (call->type == VB_SYSFS_KEEP)
		err = keep(call->client);
	else if (call->request_size && !path[call->request_size - 1])
		err = refresh(call->client, path, call->type == VB_SYSFS_REFRESH_TREE);
	else
		return -EINVAL;
	if (!err)
		return 0;
	return vb_hub_explain(call->client, err, "cannot write the device's files in %s",
			      hub->config.dir);
}

static void client_left(struct vb_hub *hub, struct vb_client *client)
{
	vb_list_for_each_safe(node, &kept_trees) {
		struct kept_tree *kept = vb_container_of(node, struct kept_tree, link);

		if (kept->client != client)
			continue;
		vb_timer_cancel(&hub->loop.timers, &kept->timer);
		vb_list_remove(node);
		free(kept);
	}
}

static struct vb_hub_service sysfs_service = {
	.base = VB_SERVICE_SYSFS,
	.serve = serve,
	.client_left = client_left,
};
VB_HUB_SERVICE(sysfs_service)
