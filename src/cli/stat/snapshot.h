/*
 * The state of the running devices, as the document that `verbena stat --json` prints. Tables,
 * metrics and `verbena top` are all made from it.
 */
#pragma once

#include "cli/output.h"
#include "hub/protocol/config.h"

/*
 * Looks at each hub in the runtime directory, or only at those of the kind and address that the
 * options name, and in a cluster only at `host` unless that is NULL. It only reads processes'
 * memory, and takes none of their locks. Regions and connections are listed only `in_full`. NULL
 * after a report.
 */
json_object *vb_snapshot_take(const struct vb_config *config, const char *host, bool in_full);

#define VB_HOST_HELP "  --host HOST                 in a cluster, only this host (default all)\n"

/* One line about a device. */
void vb_snapshot_print_device(json_object *device);

/* Names the hosts that have crashed, or says so if there is no device. */
void vb_snapshot_print_missing(json_object *snapshot);

void vb_snapshot_print_prometheus(json_object *snapshot);

/* A member as text, or "-" if it is null or absent. */
const char *vb_member_text(json_object *object, const char *key);

static inline uint64_t vb_member_uint(json_object *object, const char *key)
{
	return json_object_get_uint64(json_object_object_get(object, key));
}

/* NULL past the end, or if there is no such array. */
json_object *vb_member_at(json_object *object, const char *key, size_t index);

#define vb_for_each_member(item, object, key)                                                      \
	for (size_t item##_index = 0; ((item) = vb_member_at(object, key, item##_index));          \
	     item##_index++)
