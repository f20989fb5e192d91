/* The `verbena` command: finds the subcommand and runs it. */
#include "cli/command.h"
#include "util/log.h"

#include <errno.h>
#include <stdio.h>

static struct vb_command *commands;

void vb_command_register(struct vb_command *command)
{
	struct vb_command **place = &commands;

	while (*place && strcmp((*place)->name, command->name) < 0)
		place = &(*place)->next;
	command->next = *place;
	*place = command;
}

static void print_help(FILE *out)
{
	fputs("Usage: verbena COMMAND [ARGUMENT...]\n"
	      "RDMA on any Linux machine, with no hardware, kernel module or root.\n\n"
	      "Commands:\n",
	      out);
	for (const struct vb_command *command = commands; command; command = command->next)
		fprintf(out, "  %-8s %s\n", command->name, command->summary);
	fputs("\nOptions:\n"
	      "  -h, --help     show this help; 'verbena COMMAND --help' shows a command's\n"
	      "  -V, --version  show the version\n\n"
	      "Try 'verbena demo', or 'verbena run -- ibv_devinfo'.\n",
	      out);
}

static bool is_one_of(const char *word, const char *a, const char *b, const char *c)
{
	return strcmp(word, a) == 0 || strcmp(word, b) == 0 || strcmp(word, c) == 0;
}

static int run_command(int argc, char **argv)
{
	for (const struct vb_command *command = commands; command; command = command->next)
		if (strcmp(command->name, argv[0]) == 0)
			return command->run(argc, argv);
	vb_warn("unknown %s '%s'; see 'verbena --help'", *argv[0] == '-' ? "option" : "command",
		argv[0]);
	return VB_EXIT_USAGE;
}

static int dispatch(int argc, char **argv)
{
	static char help[] = "--help";

	if (argc < 2) {
		print_help(stderr);
		return VB_EXIT_USAGE;
	}
	if (is_one_of(argv[1], "--version", "-V", "version")) {
		puts("verbena " VB_VERSION);
		return 0;
	}
	if (!is_one_of(argv[1], help, "-h", "help"))
		return run_command(argc - 1, argv + 1);
	if (argc > 2)
		return run_command(2, (char *[]){ argv[2], help, NULL });
	print_help(stdout);
	return 0;
}

int main(int argc, char **argv)
{
	int status = dispatch(argc, argv);

	if ((fflush(stdout) != 0 || ferror(stdout)) && status == 0) {
		vb_log_failure(errno, "cannot write the output");
		return 1;
	}
	return status;
}
