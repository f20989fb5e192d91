/* How hubs start, are elected, leave and die. */
#include "fixture.h"

#include "hub/protocol/rundir.h"
#include "util/random.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define RACERS 12

static void expect_success(pid_t child)
{
	int status;

	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

/* Waits for `filter` to close, reports its hub, and stays until `hold` closes. */
static void race(int filter, int report, int hold)
{
	struct vb_hub_client *client;
	pid_t hub = -1;
	char byte;

	if (read(filter, &byte, 1) == 0 && vb_hub_client_open(&client, &config) == 0)
		hub = hub_pid(client);
	_exit(write(report, &hub, sizeof(hub)) < 0 || read(hold, &byte, 1) != 0);
}

static void elect(void)
{
	int filter[2], report[2], hold[2];
	pid_t children[RACERS], hubs[RACERS];

	assert_int_equal(pipe(filter) | pipe(report) | pipe(hold), 0);
	for (int i = 0; i < RACERS; i++) {
		children[i] = fork();
		if (children[i] == 0) {
			vb_close_all((int[]){ filter[1], hold[1] }, 2);
			race(filter[0], report[1], hold[0]);
		}
	}
	close(filter[1]);
	for (int i = 0; i < RACERS; i++)
		assert_int_equal(read(report[0], &hubs[i], sizeof(pid_t)), sizeof(pid_t));
	vb_close_all((int[]){ filter[0], report[0], report[1], hold[0], hold[1] }, 5);
	for (int i = 0; i < RACERS; i++) {
		expect_success(children[i]);
		assert_int_equal(hubs[i], hubs[0]);
	}
	assert_true(hubs[0] > 0);
}

static void racing_programs_elect_one_hub(void **state VB_UNUSED)
{
	/* Later rounds find a leaving hub, or the files of a killed one. */
	for (int round = 0; round < 6; round++) {
		struct vb_hub_client *client;

		elect();
		client = open_link();
		kill(hub_pid(client), round % 2 ? SIGTERM : SIGKILL);
		assert_true(vb_await_input(vb_hub_client_fd(client)));
		vb_hub_client_close(client);
	}
}

static void a_program_that_meets_a_leaving_hub_starts_another(void **state VB_UNUSED)
{
	struct vb_random random = { 1 };

	for (int round = 0; round < 100; round++) {
		struct vb_hub_client *client = open_link(), *next;
		pid_t hub = hub_pid(client);

		kill(hub, SIGTERM);
		vb_sleep((vb_time)vb_random_below(&random, 100) * VB_US * (round % 2));
		next = open_link();
		assert_true(vb_await_input(vb_hub_client_fd(client)));
		vb_hub_client_close(client);
		vb_hub_client_close(next);
	}
}

static void a_hub_leaves_after_its_last_client(void **state VB_UNUSED)
{
	struct vb_hub_client *first = open_link(), *second = open_link();
	pid_t hub = hub_pid(first);

	vb_hub_client_close(first);
	vb_sleep(400 * VB_MS);
	assert_int_equal(hub_pid(second), hub);
	vb_hub_client_close(second);
	assert_soon(has_ended(hub));
	assert_int_equal(count_entries(config.dir), 0);
}

static void a_killed_hub_gives_errors_and_its_files_are_swept(void **state VB_UNUSED)
{
	struct vb_hub_client *client = open_link();
	struct pollfd watch = { vb_hub_client_fd(client), POLLRDHUP, 0 };
	uint64_t totals[VB_COUNTER_COUNT];
	pid_t hub = hub_pid(client);

	kill(hub, SIGKILL);
	assert_int_equal(poll(&watch, 1, PATIENCE / VB_MS), 1);
	assert_int_equal(vb_hub_client_counters(client, totals), -EIO);
	vb_hub_client_close(client);
	assert_soon(has_ended(hub));
	assert_int_equal(count_entries(config.dir), 2);
	assert_int_equal(vb_hub_client_visit(&client, &config), -ESRCH);

	config.kind = VB_KIND_IB;
	client = open_link();
	assert_int_equal(count_entries(config.dir), 2);
	vb_hub_client_close(client);
}

static void a_sweep_spares_the_files_of_others(void **state VB_UNUSED)
{
	int dir_fd = open(config.dir, O_RDONLY | O_DIRECTORY);

	close(openat(dir_fd, "mine.lock", O_CREAT | O_WRONLY, 0600));
	vb_hub_client_close(open_link());
	assert_int_equal(unlinkat(dir_fd, "mine.lock", 0), 0);
	close(dir_fd);
}

static int count_visit(struct vb_hub_client *client VB_UNUSED, const struct vb_config *found,
		       void *kinds)
{
	*(int *)kinds |= 1 << found->kind;
	return 0;
}

static void visitors_find_hubs_and_start_none(void **state VB_UNUSED)
{
	struct vb_hub_client *roce, *iwarp;
	int kinds = 0;

	assert_int_equal(vb_hub_client_visit(&roce, &config), -ESRCH);
	assert_int_equal(vb_hub_client_visit_all(config.dir, count_visit, &kinds), 0);
	assert_int_equal(count_entries(config.dir), 0);
	roce = open_link();
	config.kind = VB_KIND_IWARP;
	iwarp = open_link();
	assert_int_equal(vb_hub_client_visit_all(config.dir, count_visit, &kinds), 2);
	assert_int_equal(kinds, 1 << VB_KIND_ROCE | 1 << VB_KIND_IWARP);
	vb_hub_client_close(roce);
	vb_hub_client_close(iwarp);
}

static void starting_a_hub_is_hidden_from_the_program(void **state VB_UNUSED)
{
	sigset_t child, pending;
	struct vb_hub_client *client;
	int output[2];
	char byte;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, NULL);
	assert_int_equal(pipe2(output, O_NONBLOCK), 0);
	client = open_link();
	sigpending(&pending);
	assert_false(sigismember(&pending, SIGCHLD));
	assert_int_equal(waitpid(-1, NULL, WNOHANG | __WALL), -1);
	assert_int_equal(errno, ECHILD);
	assert_int_not_equal(getsid(hub_pid(client)), getsid(0));

	/* It holds no pipe open, as a CI job's reader would wait for it. */
	close(output[1]);
	assert_int_equal(read(output[0], &byte, 1), 0);
	close(output[0]);
	sigprocmask(SIG_UNBLOCK, &child, NULL);
	vb_hub_client_close(client);
}

static void a_daemon_without_standard_descriptors_starts_a_hub(void **state VB_UNUSED)
{
	pid_t child = fork();
	struct member member;

	if (child == 0) {
		signal(SIGCHLD, SIG_IGN);
		closefrom(0);
		_exit(try_join(&member) != 0);
	}
	expect_success(child);
}

static long context_switches(pid_t pid)
{
	char path[32], line[128];
	long total = 0;
	FILE *status;

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	status = fopen(path, "r");
	assert_non_null(status);
	while (fgets(line, sizeof(line), status))
		if (strstr(line, "ctxt_switches"))
			total += strtol(strchr(line, ':') + 1, NULL, 10);
	fclose(status);
	return total;
}

static bool sleeps_for(pid_t pid, vb_time duration)
{
	long before = context_switches(pid);

	vb_sleep(duration);
	return context_switches(pid) == before;
}

static void an_idle_hub_does_not_wake(void **state VB_UNUSED)
{
	struct member member = join();
	pid_t hub = hub_pid(member.client);

	assert_soon(sleeps_for(hub, 300 * VB_MS));
	assert_true(sleeps_for(hub, 1100 * VB_MS));
	leave(&member);
}

static void a_long_path_is_made_and_works(void **state VB_UNUSED)
{
	size_t top = strlen(config.dir);
	struct vb_hub_client *client;
	struct stat status;

	snprintf(config.dir + top, sizeof(config.dir) - top, "/%0200d/with space/%0200d", 1, 2);
	client = open_link();
	assert_int_equal(stat(config.dir, &status), 0);
	assert_int_equal(status.st_mode & 0777, 0700);
	assert_int_equal(count_entries(config.dir), 2);
	vb_hub_client_close(client);
	while (strlen(config.dir) > top) {
		assert_soon(rmdir(config.dir) == 0);
		*strrchr(config.dir, '/') = '\0';
	}
}

static void expect_refusal(const char *words)
{
	struct vb_hub_client *client;
	const char *said;
	int err;

	capture_stderr();
	err = vb_hub_client_open(&client, &config);
	said = captured_stderr();
	assert_true(err < 0);
	if (!strstr(said, words) || strchr(said, '\n')[1])
		fail_msg("expected one line with '%s', got: %s", words, said);
}

static void a_directory_that_others_can_write_is_refused(void **state VB_UNUSED)
{
	assert_int_equal(chmod(config.dir, 0777), 0);
	expect_refusal("chmod 700");
}

static void a_hub_that_cannot_start_says_why(void **state VB_UNUSED)
{
	char lock[PATH_MAX + 128];

	snprintf(lock, sizeof(lock), "%s/%s", config.dir,
		 vb_hub_file(&config, VB_LOCK_SUFFIX).name);
	assert_int_equal(mkdir(lock, 0700), 0);
	expect_refusal("cannot lock");
	rmdir(lock);

	setenv("VERBENA_HUB", "/no/such/verbena", 1);
	expect_refusal("No such file");
	setenv("VERBENA_HUB", "/etc/passwd", 1);
	expect_refusal("cannot start /etc/passwd");
	setenv("VERBENA_HUB", "/bin/false", 1);
	expect_refusal("did not start");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		hub_test(racing_programs_elect_one_hub),
		hub_test(a_program_that_meets_a_leaving_hub_starts_another),
		hub_test(a_hub_leaves_after_its_last_client),
		hub_test(a_killed_hub_gives_errors_and_its_files_are_swept),
		hub_test(a_sweep_spares_the_files_of_others),
		hub_test(visitors_find_hubs_and_start_none),
		hub_test(starting_a_hub_is_hidden_from_the_program),
		hub_test(a_daemon_without_standard_descriptors_starts_a_hub),
		hub_test(an_idle_hub_does_not_wake),
		hub_test(a_long_path_is_made_and_works),
		hub_test(a_directory_that_others_can_write_is_refused),
		hub_test(a_hub_that_cannot_start_says_why),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
