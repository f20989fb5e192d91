#include "hub/protocol/sysfs.h"

#include "hub/protocol/rundir.h"
#include "util/log.h"
#include "util/random.h"

#include <errno.h>
#include <stdio.h>

struct vb_sysfs_root vb_sysfs_root(const struct vb_config *config)
{
	const uint8_t *bytes = (const uint8_t *)config->devices;
	struct vb_sysfs_root root;
	uint64_t hash = 0;

	for (size_t i = 0; i < config->device_count * sizeof(*config->devices); i++)
		hash = vb_mix64(hash + bytes[i] + 1);
	snprintf(root.name, sizeof(root.name), "%s/%016llx",
		 vb_hub_file(config, VB_VIEW_SUFFIX).name, (unsigned long long)hash);
	return root;
}

int vb_hub_client_keep_sysfs(struct vb_hub_client *client, const struct vb_config *config,
			     char root[PATH_MAX])
{
	if (snprintf(root, PATH_MAX, "%s/%s", config->dir, vb_sysfs_root(config).name) >= PATH_MAX)
		return vb_fail(ENAMETOOLONG, "cannot keep the devices' files in %s", config->dir);
	return vb_hub_client_call(client, &(struct vb_call){ .type = VB_SYSFS_KEEP });
}
