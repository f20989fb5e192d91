/* The values of a fault file and of `verbena fault`, as people spell them. */
#pragma once

#include "fabric/plan.h"

/* What is wrong with a value, for a person. */
struct vb_complaint {
	char text[384];
};

/* Returns false. */
bool vb_complain(struct vb_complaint *complaint, const char *format, ...) VB_PRINTF(2, 3);

/* Adds a name to the list that ends a complaint. */
void vb_complaint_offer(struct vb_complaint *complaint, const char *name);

/* Whether two names differ at most in letter case, blanks, hyphens and underscores. */
bool vb_same_name(const char *a, const char *b);

/* `names` ends with NULL. */
bool vb_read_choice(const char *text, const char *const *names, unsigned *choice,
		    struct vb_complaint *complaint);

bool vb_read_number(const char *text, uint64_t least, uint64_t most, uint64_t *number,
		    struct vb_complaint *complaint);
bool vb_read_duration(const char *text, vb_time *duration, struct vb_complaint *complaint);
bool vb_read_chance(const char *text, double *chance, struct vb_complaint *complaint);
bool vb_read_rate(const char *text, double *bits_per_second, struct vb_complaint *complaint);
bool vb_read_size(const char *text, uint64_t *bytes, struct vb_complaint *complaint);
bool vb_read_address(const char *text, struct vb_addr *addr, struct vb_complaint *complaint);
bool vb_read_errno(const char *text, int *error, struct vb_complaint *complaint);

/* "read-error" and the like, or a number. */
bool vb_read_disk_status(const char *text, uint16_t *status, struct vb_complaint *complaint);

/* "100" or "100-199". */
bool vb_read_blocks(const char *text, struct vb_disk_fault *disk, struct vb_complaint *complaint);

/* "leaf3" or just "3". */
bool vb_read_leaf(const char *text, const struct vb_plan *plan, uint16_t *leaf,
		  struct vb_complaint *complaint);

/* "all", "spines", "spine1", "leaf0", "leaf0-spine1", "spine1->leaf0" or a host's address. */
bool vb_read_target(const char *text, const struct vb_plan *plan, struct vb_target *target,
		    struct vb_complaint *complaint);

/* NULL for a number that has no name here. */
const char *vb_errno_name(int error);
const char *vb_disk_status_name(uint16_t status);
