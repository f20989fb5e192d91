#include "cli/cluster/ssh.h"

#include "cli/cluster/remote.h"
#include "cli/cluster/sockets.h"
#include "cli/program.h"
#include "util/log.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* OpenSSH's. Those that choose keys, ciphers, ports and the like have nothing to choose here. */
#define OPTIONS "+:1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
#define UNSUPPORTED "DGLNOQRWw"

struct ssh_call {
	const char *destination, *user;
	bool no_input, background, subsystem, version;
};

static bool read_options(struct ssh_call *call, int argc, char **argv)
{
	for (int option; (option = getopt(argc, argv, OPTIONS)) >= 0;) {
		if (option == '?' || option == ':' || strchr(UNSUPPORTED, option)) {
			vb_warn(option == ':'
					? "ssh -%c needs a value"
					: "a cluster's ssh only runs commands, and has no -%c",
				option == '?' || option == ':' ? optopt : option);
			return false;
		}
		call->user = option == 'l' ? optarg : call->user;
		call->no_input |= option == 'n' || option == 'f';
		call->background |= option == 'f';
		call->subsystem |= option == 's';
		call->version |= option == 'V';
	}
	return true;
}

/* Options may follow the destination too. Leaves optind at the command. */
static bool read_call(struct ssh_call *call, int argc, char **argv)
{
	char *at;

	if (!read_options(call, argc, argv))
		return false;
	if (optind == argc) {
		if (!call->version)
			vb_warn("usage: ssh [OPTIONS] [USER@]HOST [COMMAND]");
		return call->version;
	}
	call->destination = argv[optind++];
	at = strrchr(argv[optind - 1], '@');
	if (at) {
		*at = '\0';
		call->user = call->destination;
		call->destination = at + 1;
	}
	return read_options(call, argc, argv);
}

/* The words, with spaces between them, as ssh gives them to the shell. */
static char *join(char **words)
{
	char *line = NULL;
	size_t size;
	FILE *out = open_memstream(&line, &size);

	for (; out && *words; words++)
		fprintf(out, words[1] ? "%s " : "%s", *words);
	if (out)
		fclose(out);
	return line;
}

/* Launchers such as mpirun write their command for the shell of the user's account. */
static char *login_shell(const struct passwd *account)
{
	static char fallback[] = "/bin/sh";

	if (!account || access(account->pw_shell, X_OK) < 0 ||
	    strstr(account->pw_shell, "nologin") || strstr(account->pw_shell, "/false"))
		return fallback;
	return account->pw_shell;
}

static int run_shell(unsigned host, char *shell, char **words)
{
	static char dash_c[] = "-c";
	char *command = join(words);
	int status =
		command ? vb_remote_run(host,
					(char *[]){ shell, *words ? dash_c : NULL, command, NULL },
					VB_REMOTE_SHELL, NULL)
			: vb_fail(ENOMEM, "cannot run the command");

	free(command);
	return status;
}

/* scp and sftp ask for this one. Each distribution has its own place for OpenSSH's server. */
static int run_subsystem(unsigned host, const char *name)
{
	static char servers[][40] = { "/usr/lib/openssh/sftp-server",
				      "/usr/libexec/openssh/sftp-server",
				      "/usr/lib/ssh/sftp-server" };

	if (!name || strcmp(name, "sftp") != 0) {
		vb_warn("a cluster's ssh has no subsystem but sftp");
		return -ENOENT;
	}
	for (size_t i = 0; i < VB_LEN(servers); i++)
		if (access(servers[i], X_OK) == 0)
			return vb_remote_run(host, (char *[]){ servers[i], NULL }, VB_REMOTE_SHELL,
					     NULL);
	vb_warn("scp and sftp need sftp-server: install openssh-sftp-server, or use 'scp -O' or "
		"cp");
	return -ENOENT;
}

int vb_ssh_main(int argc, char **argv)
{
	const struct passwd *account = getpwuid(geteuid());
	struct ssh_call call = { 0 };
	int host, status;

	if (!read_call(&call, argc, argv))
		return VB_EXIT_UNREACHABLE;
	if (call.version) {
		fputs("verbena " VB_VERSION ", standing in for OpenSSH\n", stderr);
		return 0;
	}
	if (call.user && account && strcmp(call.user, account->pw_name) != 0) {
		vb_warn("a cluster's ssh runs commands as %s, and cannot become %s",
			account->pw_name, call.user);
		return VB_EXIT_UNREACHABLE;
	}
	host = vb_cluster_find_host(call.destination);
	if (host < 0 || (call.no_input && !freopen("/dev/null", "r", stdin)) ||
	    (call.background && daemon(true, true) < 0))
		return VB_EXIT_UNREACHABLE;
	status = call.subsystem ? run_subsystem((unsigned)host, argv[optind])
				: run_shell((unsigned)host, login_shell(account), argv + optind);
	return status < 0 ? VB_EXIT_UNREACHABLE : vb_program_end_like(status);
}
