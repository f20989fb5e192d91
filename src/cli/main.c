/* The `verbena` command: finds the subcommand and runs it. */
#include "cli/options.h"
#include "cli/program.h"
#include "util/log.h"
#include "util/std_fds.h"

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

static int refuse_word(const char *word)
{
	if (vb_device_option_find(word))
		vb_warn("%s goes after the command, as in 'verbena run [OPTIONS] -- PROGRAM'",
			word);
	else if (*word && vb_program_exists(word))
		vb_warn("unknown command '%s'; for the program of that name, use 'verbena run -- "
			"%s'",
			word, word);
	else
		vb_warn("unknown %s '%s'; see 'verbena --help'",
			*word == '-' ? "option" : "command", word);
	return VB_EXIT_USAGE;
}

static int run_command(int argc, char **argv)
{
	for (const struct vb_command *command = commands; command; command = command->next)
		if (strcmp(command->name, argv[0]) == 0)
			return command->run(argc, argv);
	return refuse_word(argv[0]);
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
	if (argc > 3 && strcmp(argv[2], "nvme") == 0)
		return run_command(3, (char *[]){ argv[2], argv[3], help, NULL });
	if (argc > 2)
		return run_command(2, (char *[]){ argv[2], help, NULL });
	print_help(stdout);
	return 0;
}

int main(int argc, char **argv)
{
	int status;

	vb_std_fds_reserve();
	vb_log_never_off();
	status = dispatch(argc, argv);
	if ((fflush(stdout) != 0 || ferror(stdout)) && status == 0) {
		vb_log_failure(errno, "cannot write the output");
		return 1;
	}
	return status;
}
