#include "cli/cluster/probe.h"

#include "cli/cluster/namespaces.h"
#include "cli/command.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define PREFIX "verbena: "

static void become_cluster(int report_fd)
{
	dup2(report_fd, STDERR_FILENO);
	execle(vb_self_path(), "verbena", "cluster", "--hosts=1", "sh", "-c", "", NULL,
	       (char *[]){ NULL });
	_exit(1);
}

/* Returns its wait status, or -1. */
static int run_cluster(char *line, int room)
{
	int report[2], status = -1;
	FILE *input;
	pid_t pid;

	if (pipe2(report, O_CLOEXEC) < 0)
		return -1;
	pid = fork();
	if (pid == 0)
		become_cluster(report[1]);
	close(report[1]);
	input = fdopen(report[0], "r");
	if (input && fgets(line, room, input))
		line[strcspn(line, "\n")] = '\0';
	if (pid > 0)
		waitpid(pid, &status, 0);
	if (input)
		fclose(input);
	return status;
}

const char *vb_cluster_probe(const char **remedy)
{
	static char line[512];
	char *split;

	*line = '\0';
	if (run_cluster(line, sizeof(line)) == 0)
		return NULL;
	split = strstr(line, "; ");
	*remedy = split ? split + 2 : vb_namespaces_remedy(EPERM);
	if (split)
		*split = '\0';
	if (strncmp(line, PREFIX, strlen(PREFIX)) != 0)
		return "a cluster dies as it starts, as if seccomp forbade user namespaces";
	return line + strlen(PREFIX);
}
