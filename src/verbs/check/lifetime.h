/* The rules for what a program gives up while requests may need it. Under the checker's lock. */
#pragma once

#include "verbs/check/regions.h"

/* Before the region is deregistered or changed by `verb`. */
void vb_lifetime_judge_region(struct vb_check_region *region, const char *verb);

/* After a region was changed: requests that `now`, which may be NULL, covers too pass to it. */
void vb_lifetime_replace_region(struct vb_check_region *old, struct vb_check_region *now);

/* After the region has gone. */
void vb_lifetime_end_region(struct vb_check_region *region);

void vb_lifetime_judge_ah(const struct ibv_ah *ah);

/* Before the program gives up memory. */
void vb_lifetime_judge_memory(const struct vb_region_hole *hole);

/* Before the QP is destroyed or reset, as `what` says. It releases what is held. */
void vb_lifetime_judge_qp(struct vb_check_qp *qp, const char *what);

/* Notes that the QP has requests which the program never waited for, now that `what` happens. */
void vb_lifetime_note_unfinished(const struct vb_check_qp *qp, const char *what);
