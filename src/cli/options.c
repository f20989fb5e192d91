#include "cli/options.h"

#include "capture/capture.h"
#include "findings/settings.h"
#include "hub/protocol/rundir.h"
#include "hub/server/faults/file.h"
#include "util/log.h"

#include <errno.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_OPTIONS 64

const struct vb_device_option vb_device_options[] = {
	{ "device", "VERBENA_DEVICE", true, true,
	  "  --device roce|ib|iwarp      the kind of device (default roce)\n" },
	{ "netdev", "VERBENA_NETDEV", true, true,
	  "  --netdev IF                 reach other hosts through IF; without it nothing off\n"
	  "                              this host can connect. RoCE and iWARP authenticate\n"
	  "                              nobody and encrypt nothing: use a network you trust.\n"
	  "                              Repeat it for a device on each of several\n" },
	{ "address", "VERBENA_ADDRESS", true, true,
	  "  --address IP                the device's address (default: IF's first IPv4\n"
	  "                              address, else 127.0.0.1); may be repeated too\n" },
	{ "devices", "VERBENA_DEVICES", true, true,
	  "  --devices N                 N devices on loopback, at 127.0.0.1, 127.1.0.1 and so\n"
	  "                              on (default 1, at most 16)\n" },
	{ "name", "VERBENA_NAME", true, true,
	  "  --name NAME                 what the device is called (default verbena0); repeat\n"
	  "                              it to name verbena1 and those after it\n" },
	{ "dir", "VERBENA_DIR", true, true,
	  "  --dir DIRECTORY             the runtime directory; two directories are two hosts\n"
	  "                              (default /tmp/verbena-UID)\n" },
	{ "wire", "VERBENA_WIRE", false, false,
	  "  --wire                      send real packets even between processes on this host\n" },
	{ "zero-copy", "VERBENA_ZERO_COPY", true, false,
	  "  --zero-copy auto|eager|off  let peers map hot memory (default), all, or none\n" },
	{ "recovery", "VERBENA_RECOVERY", true, false,
	  "  --recovery adaptive|strict  probe for lost packets, or wait out the ack timeout\n"
	  "                              (default adaptive)\n" },
	{ "ack-timeout", "VERBENA_ACK_TIMEOUT", true, false,
	  "  --ack-timeout DURATION      every QP's ack timeout, such as 262ms; rounded to\n"
	  "                              4.096 us times a power of two\n" },
	{ "faults", "VERBENA_FAULTS", true, false,
	  "  --faults FILE               inject the faults in a YAML file; implies --wire\n" },
	{ "capture", "VERBENA_CAPTURE", true, false,
	  "  --capture FILE              write the packets for Wireshark; implies --wire\n" },
	{ "mpa", "VERBENA_MPA", true, false,
	  "  --mpa p2p|2|1               iWARP: the MPA revision to offer; p2p, the default,\n"
	  "                              is 2 with peer-to-peer mode\n" },
	{ "mpa-crc", "VERBENA_MPA_CRC", true, false,
	  "  --mpa-crc on|off            iWARP: ask for CRC32C on every frame; it is used if\n"
	  "                              either end asks (default on)\n" },
	{ "rsockets", "VERBENA_RSOCKETS", false, false,
	  "  --rsockets                  carry the program's TCP connections over RDMA\n" },
	{ "preload", "VERBENA_PRELOAD", true, false,
	  "  --preload LIBRARY           preload LIBRARY too; may be repeated\n" },
	{ "check", "VERBENA_CHECK", false, false,
	  "  --check                     find races with the NIC, and other misuse that\n"
	  "                              hardware forgives; a finding turns status 0 into 66\n" },
	{ "check-report", "VERBENA_CHECK_REPORT", true, false,
	  "  --check-report FILE         write the findings as JSON; implies --check\n" },
	{ "check-suppress", "VERBENA_CHECK_SUPPRESS", true, false,
	  "  --check-suppress FILE       silence findings by lines of KIND:FUNCTION or\n"
	  "                              KIND:LIBRARY; implies --check\n" },
	{ "check-seed", "VERBENA_CHECK_SEED", true, false,
	  "  --check-seed N              repeat the choices of an earlier run; implies --check\n" },
	{ NULL, NULL, false, false, NULL },
};

const struct option vb_json_option[] = { { "json", no_argument, NULL, 'j' }, { NULL, 0, NULL, 0 } };

int vb_usage_error(const char *command, const char *format, ...)
{
	va_list args;

	fputs("verbena: ", stderr);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fprintf(stderr, "; see 'verbena %s --help'\n", command);
	return VB_EXIT_USAGE;
}

int vb_option_error(const char *command, int code, char **argv)
{
	const char *word = argv[optind - 1], *next = argv[optind];
	/* In the middle of "-xy", getopt has not yet moved on from the word before. */
	bool in_cluster = next && next[0] == '-' && next[1] == optopt;
	bool is_long = !in_cluster && strncmp(word, "--", 2) == 0;

	if (code == ':')
		return vb_usage_error(command, "%s needs a value", word);
	if (optopt && is_long && strchr(word, '='))
		return vb_usage_error(command, "%.*s takes no value", (int)strcspn(word, "="),
				      word);
	if (optopt)
		return vb_usage_error(command, "unknown option '-%c'", optopt);
	return vb_usage_error(command, "unknown option '%s'", word);
}

const struct vb_device_option *vb_device_option_find(const char *word)
{
	size_t length = strcspn(word, "=");

	if (strncmp(word, "--", 2) != 0)
		return NULL;
	for (const struct vb_device_option *option = vb_device_options; option->name; option++)
		if (strlen(option->name) == length - 2 &&
		    strncmp(option->name, word + 2, length - 2) == 0)
			return option;
	return NULL;
}

static bool offers(const struct vb_usage *usage, const struct vb_device_option *option)
{
	return usage->set == VB_OPTIONS_RUN || (usage->set == VB_OPTIONS_HUB && option->names_hub);
}

static void list_options(const struct vb_usage *usage, struct option all[MAX_OPTIONS])
{
	size_t count = 0;

	all[count++] = (struct option){ "help", no_argument, NULL, 'h' };
	for (const struct option *own = usage->options; own && own->name; own++)
		all[count++] = *own;
	for (int i = 0; vb_device_options[i].name; i++)
		if (offers(usage, &vb_device_options[i]))
			all[count++] = (struct option){ vb_device_options[i].name,
							vb_device_options[i].takes_value, NULL,
							VB_OPTION_DEVICE_BASE + i };
	all[count] = (struct option){ NULL, 0, NULL, 0 };
}

static void print_help(const struct vb_usage *usage)
{
	fputs(usage->help, stdout);
	for (const struct vb_device_option *option = vb_device_options; option->name; option++)
		if (offers(usage, option))
			fputs(option->help, stdout);
	puts("  -h, --help                  show this help");
	if (usage->set == VB_OPTIONS_RUN)
		puts("\nEach of the device's options has a variable: --zero-copy is "
		     "VERBENA_ZERO_COPY,\n"
		     "and --wire is VERBENA_WIRE=1. VERBENA_LOG is off, warn or debug.");
}

static int refuse_option(const struct vb_usage *usage, int code, char **argv)
{
	const struct vb_device_option *option = vb_device_option_find(argv[optind - 1]);

	if (code == '?' && !optopt && option)
		return vb_usage_error(usage->command,
				      "unknown option '--%s' here: it belongs to 'verbena run'",
				      option->name);
	return vb_option_error(usage->command, code, argv);
}

/* In `--dir $UNSET -- PROGRAM`, getopt takes the dashes for the value. */
static int next_code(const struct vb_usage *usage, const struct option *all, int argc, char **argv)
{
	int code = getopt_long(argc, argv, "+:h", all, NULL);

	if (code == ':' || code == '?')
		exit(refuse_option(usage, code, argv));
	if (code > 0 && optarg && optarg == argv[optind - 1] && strcmp(optarg, "--") == 0)
		exit(vb_usage_error(usage->command, "%s needs a value", argv[optind - 2]));
	return code;
}

static bool holds_list(const char *variable)
{
	return strcmp(variable, "VERBENA_PRELOAD") == 0 ||
	       strcmp(variable, "VERBENA_NETDEV") == 0 ||
	       strcmp(variable, "VERBENA_ADDRESS") == 0 || strcmp(variable, "VERBENA_NAME") == 0;
}

/* A list on the command line replaces the environment's, and grows with each repetition. */
static void set_variable(unsigned option, const char *value)
{
	static bool given[VB_LEN(vb_device_options)];
	const char *variable = vb_device_options[option].variable, *so_far = getenv(variable);
	char *list = NULL;

	if (given[option] && so_far && *so_far && *value && holds_list(variable) &&
	    asprintf(&list, "%s,%s", so_far, value) < 0) {
		vb_fail(ENOMEM, "cannot set %s", variable);
		exit(1);
	}
	setenv(variable, list ? list : value, 1);
	free(list);
	given[option] = true;
}

int vb_next_option(const struct vb_usage *usage, int argc, char **argv)
{
	struct option all[MAX_OPTIONS];
	int code;

	list_options(usage, all);
	while ((code = next_code(usage, all, argc, argv)) >= VB_OPTION_DEVICE_BASE)
		set_variable((unsigned)(code - VB_OPTION_DEVICE_BASE), optarg ? optarg : "1");
	if (code == 'h') {
		print_help(usage);
		exit(0);
	}
	if (code < 0 && optind < argc && !usage->takes_operands)
		exit(vb_usage_error(usage->command, "unexpected argument '%s'", argv[optind]));
	return code < 0 ? 0 : code;
}

/* Opening a file that is not empty writes nothing to it. */
static int check_old_capture(const char *path)
{
	struct vb_capture *capture;
	int err = vb_capture_open(&capture, path);

	if (!err)
		vb_capture_close(capture);
	return err;
}

/* Makes no file and empties none: the program may never send a packet. */
static int check_capture(const char *path)
{
	char folder[PATH_MAX];
	struct stat status;
	int err;

	snprintf(folder, sizeof(folder), "%s", path);
	if (stat(path, &status) < 0)
		err = errno != ENOENT || access(dirname(folder), W_OK | X_OK) < 0 ? errno : 0;
	else if (S_ISREG(status.st_mode) && status.st_size > 0)
		return check_old_capture(path);
	else
		err = S_ISDIR(status.st_mode) ? EISDIR : access(path, W_OK) < 0 ? errno : 0;
	return err ? vb_fail(err, "cannot write the capture %s", path) : 0;
}

/* Only what was given is passed on, so that defaults suit the user and host that use them. */
static void make_absolute(const char *variable, const char *path)
{
	const char *given = getenv(variable);

	if (given && *given)
		setenv(variable, path, 1);
}

int vb_settle_options(struct vb_config *config)
{
	int err = vb_config_load(config), dir_fd;

	if (err)
		return err == -EINVAL ? VB_EXIT_USAGE : 1;
	if ((*config->faults && vb_fault_file_check(config->faults)) ||
	    (*config->capture && check_capture(config->capture)) || vb_check_settings_settle())
		return 1;
	dir_fd = vb_rundir_open(config->dir);
	if (dir_fd < 0)
		return 1;
	close(dir_fd);
	make_absolute("VERBENA_DIR", config->dir);
	make_absolute("VERBENA_FAULTS", config->faults);
	make_absolute("VERBENA_CAPTURE", config->capture);
	return 0;
}
