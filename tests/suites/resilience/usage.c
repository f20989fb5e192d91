#include "usage.h"

#include "harness/suite.h"

#include <glob.h>
#include <sys/xattr.h>
#include <time.h>

long setting(const char *name, long fallback)
{
	const char *text = getenv(name);

	return text ? strtol(text, NULL, 0) : fallback;
}

pid_t hub_pid(void)
{
	pid_t pid = setting("VB_HUB_PID", 0);

	require(pid > 0);
	return pid;
}

static glob_t find(pid_t pid, const char *name)
{
	char pattern[64];
	glob_t found;

	snprintf(pattern, sizeof(pattern), "/proc/%d/%s", pid, name);
	require(glob(pattern, GLOB_NOSORT, NULL, &found) == 0);
	return found;
}

struct tally {
	long lines, sum;
};

/* Counts the lines that hold `key`, and adds up the numbers that follow it. */
static struct tally scan(pid_t pid, const char *name, const char *key)
{
	struct tally tally = { 0 };
	glob_t found = find(pid, name);
	char line[512];

	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "r");

		if (!file)
			continue;
		while (fgets(line, sizeof(line), file)) {
			const char *match = strstr(line, key);

			tally.lines += match != NULL;
			tally.sum += match ? strtol(match + strlen(key), NULL, 10) : 0;
		}
		fclose(file);
	}
	globfree(&found);
	return tally;
}

long descriptors_of(pid_t pid)
{
	glob_t found = find(pid, "fd/*");
	long count = found.gl_pathc;

	globfree(&found);
	return count;
}

long udp_sockets_of(pid_t pid)
{
	glob_t found = find(pid, "fd/*");
	long count = 0;

	for (size_t i = 0; i < found.gl_pathc; i++) {
		char protocol[32] = "";

		getxattr(found.gl_pathv[i], "system.sockprotoname", protocol, sizeof(protocol) - 1);
		count += strncmp(protocol, "UDP", 3) == 0;
	}
	globfree(&found);
	return count;
}

long memfd_mappings_of(pid_t pid)
{
	return scan(pid, "maps", "/memfd:").lines;
}

long kibibytes_of(pid_t pid)
{
	return scan(pid, "smaps_rollup", "Pss:").sum;
}

long context_switches_of(pid_t pid)
{
	return scan(pid, "task/*/status", "ctxt_switches:").sum;
}

long cpu_nanoseconds_of(pid_t pid)
{
	struct timespec used;
	clockid_t clock;

	require(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0);
	return used.tv_sec * 1000000000 + used.tv_nsec;
}
