/*
 * Moving a program's pages onto a file, and off it again, without changing what they hold.
 * The caller keeps peers away meanwhile. Nothing here allocates memory.
 */
#pragma once

#include "util/base.h"

struct vb_pages {
	int fd;
	uint64_t device, inode;
	uint64_t addr, length;
};

/* Only while no other thread can touch the range. -E2BIG if too much of it is in use. */
int vb_pages_move(struct vb_pages *pages, uint64_t addr, uint64_t length);

/* Whether a range still is these pages: the program may have unmapped it and mapped it anew. */
bool vb_pages_back(const struct vb_pages *pages, uint64_t start, uint64_t end);

enum vb_leaving {
	VB_RESTORE,	 /* to anonymous memory; only while no other thread can touch the pages */
	VB_DEMOTE,	 /* to a private mapping of the emptied file; safe under running threads */
	VB_DEMOTE_FULLY, /* untouched pages too, since a stopped peer may yet write to the file */
};

/* Takes the pages off the file, wherever they are mapped now, and closes it. */
void vb_pages_leave(struct vb_pages *pages, enum vb_leaving how);
