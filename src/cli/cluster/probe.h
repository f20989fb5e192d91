/* Whether a cluster can be made here, for `verbena doctor`. */
#pragma once

/*
 * Starts a cluster of one host. Returns NULL if that works. Otherwise it returns the cause, and
 * sets
 * `*remedy`; both last until the next call.
 */
const char *vb_cluster_probe(const char **remedy);
