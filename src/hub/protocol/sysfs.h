/*
 * The device's files under /sys and /dev. The hub writes them, as they are asked for, into a tree
 * in the runtime directory, and the library's hooks lead paths there.
 */
#pragma once

#include "hub/protocol/client.h"

#define VB_UVERBS_NAME "uverbs0"

/* The request is a path such as "sys/class/infiniband", with its final zero byte. */
enum vb_sysfs_call {
	VB_SYSFS_REFRESH = VB_SERVICE_SYSFS, /* that file or directory */
	VB_SYSFS_REFRESH_TREE,		     /* and all that is below it */
};
