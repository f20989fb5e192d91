/* Brings one part of the tree of files up to date, while the whole tree is being described. */
#pragma once

#include "hub/server/hub.h"

struct vb_tree {
	int root_fd;
	const char *wanted; /* a path with no "." or ".." and no spare slash */
	bool deep;	    /* all that is below it is wanted too */
	char folder[256];
	int err; /* the first failure */
};

/* Chooses the folder for the calls that follow. Returns whether any file in it may be wanted. */
bool vb_tree_enter(struct vb_tree *tree, const char *format, ...) VB_PRINTF(2, 3);

/* A file of one line. */
void vb_tree_file(struct vb_tree *tree, const char *name, const char *format, ...) VB_PRINTF(3, 4);
void vb_tree_absent(struct vb_tree *tree, const char *name);
void vb_tree_link(struct vb_tree *tree, const char *name, const char *target);

/* attributes.c: makes the calls above for every file of the client's devices. */
void vb_sysfs_describe(struct vb_tree *tree, const struct vb_client *client);
