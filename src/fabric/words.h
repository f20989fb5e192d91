/* A fault in words: the keys and values that a file's event and `verbena fault` have in common. */
#pragma once

#include "fabric/values.h"

struct vb_word {
	const char *key, *value; /* neither is NULL */
};

/* On failure `*culprit` is the index of the word that the complaint is about. */
bool vb_fault_parse(struct vb_fault *fault, const struct vb_plan *plan, const struct vb_word *words,
		    size_t count, size_t *culprit, struct vb_complaint *complaint);

/* Whether `key` names a kind of fault, and not one of its details. */
bool vb_is_fault_name(const char *key);

const char *vb_fault_name(const struct vb_fault *fault);

struct vb_fault_text {
	char text[256];
};

/* These are for use within one expression. */
struct vb_fault_text vb_target_format(const struct vb_target *target);

/* All but when it begins: "loss 5%, link spine0, for 2 s". */
struct vb_fault_text vb_fault_format(const struct vb_fault *fault);
