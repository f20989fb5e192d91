/* Ties contexts to their devices, again in a forked child, and keeps the list of them. */
#pragma once

#include "verbs/objects.h"

enum vb_context_origin {
	VB_CONTEXT_OPENED,
	VB_CONTEXT_IMPORTED,
	VB_CONTEXT_INHERITED
};

/* Opens the device at `index` of the configuration, unless it is open. With no lock held. */
int vb_context_bind(struct vb_context *context, unsigned index, const struct vb_device_ops *ops,
		    enum vb_context_origin origin);

/* In a forked child, whose list starts empty. */
void vb_contexts_forget(void);
