/*
 * The devices' files under /sys and /dev. The hub writes them, as they are asked for, into a tree
 * in the runtime directory, and the library's hooks lead paths there. Programs that see the same
 * devices under the same names share a tree.
 */
#pragma once

#include "hub/protocol/client.h"

/* Followed by the device's place in the program's list. */
#define VB_UVERBS_PREFIX "uverbs"

enum vb_sysfs_call {
	/* The request is a path such as "sys/class/infiniband", with its final zero byte. */
	VB_SYSFS_REFRESH = VB_SERVICE_SYSFS, /* that file or directory */
	VB_SYSFS_REFRESH_TREE,		     /* and all that is below it */
	VB_SYSFS_KEEP,			     /* no request: see vb_hub_client_keep_sysfs */
};

struct vb_sysfs_root {
	char name[128];
};

/* The tree's place in the runtime directory: a folder in the hub's own. */
struct vb_sysfs_root vb_sysfs_root(const struct vb_config *config);

/*
 * Has the hub write the whole tree, and keep it current for as long as the link is open, so that it
 * can be mounted: `root` gets the folder that holds its "sys" and "dev". `config` is the link's.
 */
int vb_hub_client_keep_sysfs(struct vb_hub_client *client, const struct vb_config *config,
			     char root[PATH_MAX]);
