/* The --check options, which reach programs as VERBENA_CHECK* variables. */
#pragma once

#include "findings/suppressions.h"

struct vb_check_settings {
	uint64_t seed; /* chosen at random if none was given */
	char *report;  /* an absolute path, or NULL */
	struct vb_suppressions suppressions;
};

/* Whether the variables ask for checking, or are wrong. It reads no file and says nothing. */
bool vb_check_is_wanted(void);

/* 0, or a negative errno after one line that names the cause. */
int vb_check_settings_load(struct vb_check_settings *settings);

/*
 * For the command, before it starts a program: checks the variables and the files that they name,
 * makes their paths absolute, and begins the report. Returns as above.
 */
int vb_check_settings_settle(void);

/* Chooses the seed now if none was given, so that one number repeats all processes of a run. */
void vb_check_settings_share_seed(void);
