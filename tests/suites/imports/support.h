/*
 * `owner` passes its context to `importer`, whose end is in the owner's PD. `here` is connected to
 * the importer, and shares nothing with either.
 */
#pragma once

#include "harness/suite.h"

/* More than a packet, an iWARP segment or a letter holds. */
#define LONG 200000

extern struct end *owner, *importer;

struct handles {
	uint32_t pd, mr;
};
extern struct handles owners;

/* An end in the owner's PD, on a node that now has the owner's context as its `device`. */
struct end *open_importer(int node);
void set_up(void);

/* Makes the owner's region the end's `extra_mr`. Returns its key. */
uint32_t import_region(struct end *end);
void unimport_region(struct end *end);

/* From now on the end's requests and receives, and its peer's, use the buffer of `lender`. */
void borrow(struct end *end, struct end *peer, const struct end *lender);
