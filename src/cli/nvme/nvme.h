/* What the subcommands of `verbena nvme` share. Unless noted, functions return an exit status. */
#pragma once

#include "cli/options.h"
#include "nvme/names.h"

#include <verbena/nvme.h>

/* Each gets the arguments from its own name on. */
int vb_nvme_serve_main(int argc, char **argv);
int vb_nvme_ana_main(int argc, char **argv);
int vb_nvme_nbd_main(int argc, char **argv);
int vb_nvme_discover_main(int argc, char **argv);
int vb_nvme_identify_main(int argc, char **argv);
int vb_nvme_read_main(int argc, char **argv);
int vb_nvme_write_main(int argc, char **argv);
int vb_nvme_perf_main(int argc, char **argv);

/* A command line on which options and operands may mix. */
struct vb_nvme_line {
	const struct vb_usage *usage;
	int argc;
	char **argv; /* the operands gather from argv[1] on */
	int operand_count;
};

/* As vb_next_option. */
int vb_nvme_next_option(struct vb_nvme_line *line);

/* These exit after one line if `optarg` is no good. */
uint64_t vb_nvme_size_option(const struct vb_nvme_line *line, const char *name);
uint32_t vb_nvme_count_option(const struct vb_nvme_line *line, const char *name, uint32_t most);

/* The whole command line as it came, for starting again. */
extern char **vb_nvme_original_argv;

/*
 * Makes sure that there is an RDMA device. Without one, the command starts again under
 * Verbena's, on the interfaces that have or lead to `endpoints`.
 */
int vb_nvme_need_device(const struct vb_nvme_endpoint *endpoints, unsigned count, bool listening);

/* After that, starts once more if discovery lists paths that leave by other interfaces. */
int vb_nvme_need_devices_for_paths(const struct vb_nvme_options *options);

/* Warns if a target listens beyond loopback, on a Verbena device that reaches no other host. */
void vb_nvme_warn_if_unreachable(const struct vb_nvme_endpoint *listen, unsigned count);

/*
 * For a command that serves until it is told to stop. Returns a descriptor that SIGINT and SIGTERM
 * make readable, or a negative errno after a message. A closed log no longer ends the process.
 */
int vb_nvme_open_stop_signals(void);

/* Flushes standard output, where a supervisor need not listen. */
void vb_nvme_flush_announcement(void);

/* A command that is a host. */
struct vb_nvme_client {
	struct vb_nvme_options options;
	uint32_t nsid; /* 0 for the first */
	bool json;
	struct vb_nvme_host *host;
	const struct vb_nvme_namespace *ns;
};

#define VB_NVME_OPTION_JSON                                                                        \
	{                                                                                          \
		"json", no_argument, NULL, 'j'                                                     \
	}
#define VB_NVME_OPTION_HOST_NQN                                                                    \
	{                                                                                          \
		"host-nqn", required_argument, NULL, 'H'                                           \
	}
#define VB_NVME_OPTION_NQN                                                                         \
	{                                                                                          \
		"nqn", required_argument, NULL, 'n'                                                \
	}
#define VB_NVME_OPTION_NO_DISCOVERED_PATHS                                                         \
	{                                                                                          \
		"no-discovered-paths", no_argument, NULL, 'P'                                      \
	}
#define VB_NVME_IO_OPTIONS                                                                         \
	VB_NVME_OPTION_HOST_NQN, VB_NVME_OPTION_NQN,                                               \
		{ "io-timeout", required_argument, NULL, 'T' },                                    \
		VB_NVME_OPTION_NO_DISCOVERED_PATHS, { "namespace", required_argument, NULL, 'N' }, \
	{                                                                                          \
		"reconnect", required_argument, NULL, 'R'                                          \
	}

#define VB_NVME_HELP_JSON "  --json                      print JSON\n"
#define VB_NVME_HELP_HOST_NQN                                                                      \
	"  --host-nqn NQN              this host's name (default: /etc/nvme/hostnqn, or\n"         \
	"                              else one derived from the machine)\n"
#define VB_NVME_HELP_NQN                                                                           \
	"  --nqn NQN                   the subsystem (default: the only one there)\n"
#define VB_NVME_HELP_PATHS                                                                         \
	"Several addresses, with commas between them, are paths to one subsystem.\n"
#define VB_NVME_HELP_NO_DISCOVERED_PATHS                                                           \
	"  --no-discovered-paths       given one address, do not add the paths that\n"             \
	"                              discovery lists\n"
#define VB_NVME_IO_HELP                                                                            \
	VB_NVME_HELP_NQN VB_NVME_HELP_HOST_NQN                                                     \
		"  --namespace ID              the namespace (default: the first)\n"               \
		"  --reconnect DURATION        how long to try after a lost connection (default\n" \
		"                              60s; 0 for never)\n"                                \
		"  --io-timeout DURATION       when to send a command again (default "             \
		"30s)\n" VB_NVME_HELP_NO_DISCOVERED_PATHS

/* Takes the options above for itself, and returns the others as vb_next_option does. */
int vb_nvme_client_option(struct vb_nvme_client *client, struct vb_nvme_line *line);

/* Takes the address, which `more` must follow unless it is NULL, and finds a device. */
int vb_nvme_client_prepare(struct vb_nvme_client *client, const struct vb_nvme_line *line,
			   const char *more);

/* Connects, and chooses the namespace. vb_nvme_disconnect cleans up in any case. */
int vb_nvme_client_connect(struct vb_nvme_client *client, bool to_write);

/* For use within one expression. */
struct vb_nvme_failure_text {
	char text[160];
};
struct vb_nvme_failure_text vb_nvme_describe_failure(const struct vb_nvme_io *io);

/* 0 if the I/O succeeded. Otherwise it says what failed. */
int vb_nvme_check_status(const struct vb_nvme_io *io);

/* A block is no larger than this. */
#define VB_NVME_MAX_BLOCK_SIZE 65536
