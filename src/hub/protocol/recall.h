/*
 * Finding a hub whose files have been cleaned away, so that no second one starts beside it.
 *
 * Each hub also listens under an abstract name, which no cleaner can remove. Nothing is said there:
 * a connection has the hub put its files back, and then close it.
 */
#pragma once

#include "hub/protocol/rundir.h"

/* Of the hub whose socket in `dir` is `name`. Returns the address's length. */
socklen_t vb_recall_address(struct sockaddr_un *address, const char *dir, const char *name);

/* Returns whether any hub of `dir` and this network namespace had lost its socket. */
bool vb_recall_hubs(const char *dir);
