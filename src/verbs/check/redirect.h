/*
 * Redirecting other objects' calls of a function, in their global offset tables. Exporting a hook
 * on `free` would cost every program something; this costs only those that are checked.
 */
#pragma once

#include "util/base.h"

struct vb_redirection {
	const char *name;
	void *original; /* what the name means to the program */
	void *hook;
};

/*
 * Covers the objects that were loaded since the last call, but not this library, nor one that
 * defines the name itself. An entry that somebody else has redirected stays theirs. It takes the
 * loader's lock, so the caller holds no other.
 */
void vb_redirect(const struct vb_redirection *redirections, size_t count);

/* The function that calls of this name reach, for `original`. */
void *vb_redirect_find(const char *name);
