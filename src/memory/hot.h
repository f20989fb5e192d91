/* Answering peers that have made chunks of this process's memory hot. */
#pragma once

#include "memory/extents.h"

/*
 * Serves some of the hot chunks, and sets the table's `hot` again if more remain. Under the
 * device's lock; it takes that of the extents. `threads_held` is as in struct vb_stop.
 */
void vb_hot_serve(struct vb_exporter *exporter, unsigned threads_held);

/* Likewise, takes a whole region for hot, up to the first part that cannot be mapped. */
void vb_hot_serve_region(struct vb_exporter *exporter, struct vb_key *region,
			 unsigned threads_held);
