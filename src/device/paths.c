#include "device/paths.h"

#include "hub/protocol/sysfs.h"
#include "util/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static const char *const roots[] = {
	"/sys/class/infiniband",
	"/sys/class/infiniband_verbs",
	"/sys/class/misc/rdma_cm",
	"/dev/infiniband",
};

/* A link that is never used or closed. It keeps the tree in place under open directories. */
static struct vb_hub_client *_Atomic anchor;

/* Set while we reach for the hub, so that our own file calls go straight through. */
static _Thread_local bool inside __attribute__((tls_model("initial-exec")));

/* Skips slashes and "." components. */
static const char *next_component(const char *path)
{
	while (*path == '/' || (*path == '.' && (path[1] == '/' || !path[1])))
		path++;
	return path;
}

static bool lies_under(const char *path, const char *root)
{
	while (*root) {
		path = next_component(path);
		for (root++; *root && *root != '/'; root++)
			if (*path++ != *root)
				return false;
		if (*path && *path != '/')
			return false;
	}
	return true;
}

bool vb_path_is_ours(const char *path)
{
	/* libc declares most paths nonnull, yet passes NULL on for the kernel to judge. */
	__asm__("" : "+r"(path));
	if (!path || *path != '/')
		return false;
	for (size_t i = 0; i < VB_LEN(roots); i++)
		if (lies_under(path, roots[i]))
			return !inside;
	return false;
}

/* The tree has no link to a directory, so ".." can be resolved by its letters. */
static void simplify(char *out, const char *path)
{
	char *end = out;

	while (*(path = next_component(path))) {
		size_t length = strcspn(path, "/");

		if (length == 2 && path[0] == '.' && path[1] == '.') {
			while (end > out && *--end != '/')
				continue;
		} else {
			*end++ = '/';
			end = mempcpy(end, path, length);
		}
		path += length;
	}
	if (end == out)
		*end++ = '/';
	*end = '\0';
}

static int client_of_hub(struct vb_detour *detour, const struct vb_config *config)
{
	struct vb_config *plain = malloc(sizeof(*plain));
	int err;

	if (!plain)
		return -ENOMEM;
	/* Reading a file sends no packet, and must not start a capture or a plan of faults. */
	*plain = *config;
	plain->wire = false;
	*plain->faults = *plain->capture = '\0';
	err = vb_hub_client_open(&detour->client, plain);
	free(plain);
	return err;
}

static int ask_hub(struct vb_detour *detour, enum vb_path_use use, const char *ending)
{
	const struct vb_config *config = vb_config_get();
	struct vb_call call = { .type = use == VB_PATH_ENTER ? VB_SYSFS_REFRESH_TREE
							     : VB_SYSFS_REFRESH,
				.request = detour->seen + 1,
				.request_size = strlen(detour->seen) };
	struct vb_hub_client *none = NULL;
	int err;

	if (!config)
		return -ENODEV;
	err = client_of_hub(detour, config);
	if (!err && snprintf(detour->real, PATH_MAX, "%s/%s%s%s", vb_hub_client_dir(detour->client),
			     vb_sysfs_root(config).name, detour->seen, ending) >= PATH_MAX)
		return vb_fail(ENAMETOOLONG, "cannot keep %s in the runtime directory",
			       detour->seen);
	if (!err)
		err = vb_hub_client_call(detour->client, &call);
	if (!err && use == VB_PATH_ENTER &&
	    atomic_compare_exchange_strong(&anchor, &none, detour->client))
		detour->client = NULL;
	return err;
}

static bool is_device_node(const char *path)
{
	const struct vb_config *config = vb_config_get();
	char node[40];

	for (unsigned i = 0; config && i < config->device_count; i++) {
		snprintf(node, sizeof(node), "/dev/infiniband/" VB_UVERBS_PREFIX "%u", i);
		if (strcmp(path, node) == 0)
			return true;
	}
	return strcmp(path, VB_CM_DEVICE_PATH) == 0;
}

static int lead(struct vb_detour *detour, const char *path, enum vb_path_use use)
{
	size_t length = strlen(path);
	bool node;
	int err;

	if (length >= PATH_MAX)
		return -ENAMETOOLONG;
	simplify(detour->seen, path);
	if (!vb_path_is_ours(detour->seen)) {
		memcpy(detour->real, detour->seen, PATH_MAX);
		return 0;
	}
	/* Programs check that these are character devices which they may read and write. */
	inside = true;
	node = is_device_node(detour->seen);
	inside = false;
	if (node) {
		memcpy(detour->real, "/dev/null", sizeof("/dev/null"));
		return 0;
	}
	if (use == VB_PATH_WRITE)
		return -EACCES;
	inside = true;
	err = ask_hub(detour, use, path[length - 1] == '/' ? "/" : "");
	inside = false;
	return err;
}

struct vb_detour *vb_path_detour(const char *path, enum vb_path_use use)
{
	int saved_errno = errno;
	struct vb_detour *detour = calloc(1, sizeof(*detour));
	int err = detour ? lead(detour, path, use) : -ENOMEM;

	errno = err ? -err : saved_errno;
	if (!err)
		return detour;
	if (detour)
		vb_path_release(detour);
	return NULL;
}

void vb_path_release(struct vb_detour *detour)
{
	int saved_errno = errno;

	vb_hub_client_close(detour->client);
	free(detour);
	errno = saved_errno;
}
