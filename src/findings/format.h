/* A finding as people read it, and as JSON. */
#pragma once

#include "findings/findings.h"

#include <stdio.h>

/* `stacks` describe the finding's two places. */
void vb_finding_print(FILE *out, const struct vb_finding *finding, const struct vb_stack stacks[2]);

/* The members of an object, without its braces. */
void vb_finding_print_json(FILE *out, const struct vb_finding *finding,
			   const struct vb_stack stacks[2], uint64_t seed);

/* "main at send.c:42", or without debug information "main in /bin/send+0x1234". */
void vb_stack_frame_print(FILE *out, const struct vb_stack_frame *frame);
