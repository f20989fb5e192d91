/* The hosts' power switches, as `verbena fault`, `stat` and `top` reach them. */
#pragma once

#include "cli/cluster/supervisor.h"
#include "cli/output.h"
#include "fabric/words.h"

/* Outside a cluster, or for another user than its own, there are no hosts. */
struct vb_power_state vb_power_state(void);

/* Adds the member `hosts_down`, with the names of crashed hosts. `only_host` may be NULL. */
void vb_power_describe(json_object *document, const char *only_host);

/* Prints that member as a paragraph, and returns true, unless it is empty. */
bool vb_power_print(json_object *document);

/* The first word is "crash" and the host; the others are its options. Returns an exit status. */
int vb_power_crash(const struct vb_word *words, size_t count);

/*
 * Before a fault goes to the fabric: refuses one for a host that the cluster lacks, and starts the
 * crashed hosts that a `restore` covers. Returns an exit status.
 */
int vb_power_prepare(const struct vb_fault *fault);

/* Starts every crashed host, and calls off the crashes to come. Returns an exit status. */
int vb_power_clear(void);
