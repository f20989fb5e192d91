/* What the subcommands of `verbena nvme` share. Unless noted, functions return an exit status. */
#pragma once

#include "cli/options.h"
#include "nvme/names.h"

#include <verbena/nvme.h>

/* Each gets the arguments from its own name on. */
int vb_nvme_serve_main(int argc, char **argv);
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

/*
 * Makes sure that there is an RDMA device. Without one, the command starts again under
 * Verbena's, on the interface that has or leads to `endpoint`.
 */
int vb_nvme_need_device(const struct vb_nvme_endpoint *endpoint, bool listening);

/* Warns if a target listens beyond loopback, on a Verbena device that reaches no other host. */
void vb_nvme_warn_if_unreachable(const struct vb_nvme_endpoint *listen);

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
#define VB_NVME_IO_OPTIONS                                                                         \
	VB_NVME_OPTION_HOST_NQN, VB_NVME_OPTION_NQN,                                               \
		{ "namespace", required_argument, NULL, 'N' },                                     \
	{                                                                                          \
		"reconnect", required_argument, NULL, 'R'                                          \
	}

#define VB_NVME_HELP_JSON "  --json                      print JSON\n"
#define VB_NVME_HELP_HOST_NQN                                                                      \
	"  --host-nqn NQN              this host's name (default: /etc/nvme/hostnqn, or\n"         \
	"                              else one derived from the machine)\n"
#define VB_NVME_HELP_NQN                                                                           \
	"  --nqn NQN                   the subsystem (default: the only one there)\n"
#define VB_NVME_IO_HELP                                                                            \
	VB_NVME_HELP_NQN VB_NVME_HELP_HOST_NQN                                                     \
		"  --namespace ID              the namespace (default: the first)\n"               \
		"  --reconnect DURATION        how long to try after a lost connection (default\n" \
		"                              60s; 0 for never)\n"

/* Takes the options above for itself, and returns the others as vb_next_option does. */
int vb_nvme_client_option(struct vb_nvme_client *client, struct vb_nvme_line *line);

/* Takes the address, which `more` must follow unless it is NULL, and finds a device. */
int vb_nvme_client_prepare(struct vb_nvme_client *client, const struct vb_nvme_line *line,
			   const char *more);

/* Connects, and chooses the namespace. vb_nvme_disconnect cleans up in any case. */
int vb_nvme_client_connect(struct vb_nvme_client *client, bool to_write);

/* 0 if the I/O succeeded. Otherwise it says what failed. */
int vb_nvme_check_status(const struct vb_nvme_io *io);

/* A block is no larger than this. */
#define VB_NVME_MAX_BLOCK_SIZE 65536
