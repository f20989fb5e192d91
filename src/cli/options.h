/* Command lines: the options that describe a device, and complaints about bad ones. */
#pragma once

#include "cli/command.h"

#include <getopt.h>

/* Values that getopt_long returns for the device's options lie from here on. */
#define VB_OPTION_DEVICE_BASE 0x1000

/* An option of `verbena run`. It does nothing but set its variable. */
struct vb_device_option {
	const char *name, *variable;
	bool takes_value;
	bool names_hub; /* it helps to say which hub is meant, so `verbena hub` takes it too */
	const char *help;
};

/* Ends with a NULL name. */
extern const struct vb_device_option vb_device_options[];

/* The option that a word such as "--wire" or "--dir=x" names, or NULL. */
const struct vb_device_option *vb_device_option_find(const char *word);

enum vb_option_set {
	VB_OPTIONS_OWN, /* only the command's own */
	VB_OPTIONS_HUB, /* also --dir, --device, --devices, --netdev, --address and --name */
	VB_OPTIONS_RUN, /* also all of those of `verbena run` */
};

struct vb_usage {
	const char *command; /* such as "stat" */
	const char *help;    /* the device's options are listed after it */
	enum vb_option_set set;
	const struct option *options; /* the command's own, or NULL; their values are letters */
	bool takes_operands;
};

/* For a command whose only option of its own is --json. */
extern const struct option vb_json_option[];
#define VB_JSON_HELP "  --json                      print JSON\n"

/*
 * Returns the value of the next of the command's own options, or 0 at their end, which is the
 * first operand. Exits after --help, and with one line after a bad option.
 */
int vb_next_option(const struct vb_usage *usage, int argc, char **argv);

/* Prints one line that points to `verbena COMMAND --help`. Returns VB_EXIT_USAGE. */
int vb_usage_error(const char *command, const char *format, ...) VB_PRINTF(2, 3);

/* For getopt_long's ':' and '?', when its option string starts with ':'. As above. */
int vb_option_error(const char *command, int code, char **argv);

/*
 * Checks the device's variables as a program would, and the files that they name, and makes
 * paths absolute. Returns 0 or an exit status.
 */
int vb_settle_options(struct vb_config *config);
