/* Under `verbena run`: every way of naming a path finds the device's files, and only those. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#define DEVICE "/sys/class/infiniband/verbena0"
#define STATE DEVICE "/ports/1/state"
#define UVERBS "/dev/infiniband/uverbs0"

/* As a program that was built with other flags, or against an older libc, calls them. */
#define CALL(name, type, parameters) ((type(*) parameters)dlsym(RTLD_DEFAULT, name))

#define assert_fails(call, expected)                                                               \
	do {                                                                                       \
		assert_true(call);                                                                 \
		assert_int_equal(errno, expected);                                                 \
	} while (0)

static void expect_state(FILE *file)
{
	char line[32];

	assert_non_null(file);
	assert_string_equal(fgets(line, sizeof(line), file), "4: ACTIVE\n");
	fclose(file);
}

static void the_open_family(void **state __attribute__((unused)))
{
	expect_state(fdopen(open(STATE, O_RDONLY), "r"));
	expect_state(fdopen(open64(STATE, O_RDONLY), "r"));
	expect_state(fdopen(openat(-1, STATE, O_RDONLY), "r"));
	expect_state(fdopen(openat64(AT_FDCWD, STATE, O_RDONLY), "r"));
	expect_state(fdopen(CALL("__open_2", int, (const char *, int))(STATE, O_RDONLY), "r"));
	expect_state(fdopen(CALL("__open64_2", int, (const char *, int))(STATE, O_RDONLY), "r"));
	expect_state(fdopen(CALL("__openat_2", int, (int, const char *, int))(-1, STATE, 0), "r"));
	expect_state(
		fdopen(CALL("__openat64_2", int, (int, const char *, int))(-1, STATE, 0), "r"));
	expect_state(fopen(STATE, "r"));
	expect_state(fopen64(STATE, "re"));
	expect_state(freopen(STATE, "r", fopen("/dev/null", "r")));
	expect_state(fopen("//sys/./class//infiniband/verbena0/ports/../ports/1/state", "r"));
}

static void the_stat_family(void **state __attribute__((unused)))
{
	static const char *const old[] = { "__xstat", "__xstat64", "__lxstat", "__lxstat64" };
	struct stat64 large;
	struct statx extended;
	struct stat status;

	assert_true(stat(UVERBS, &status) == 0 && S_ISCHR(status.st_mode));
	assert_true(lstat(UVERBS, &status) == 0 && S_ISCHR(status.st_mode));
	assert_true(stat64(DEVICE, &large) == 0 && S_ISDIR(large.st_mode));
	assert_true(lstat64(STATE, &large) == 0 && S_ISREG(large.st_mode));
	assert_true(fstatat(-1, DEVICE "/", &status, 0) == 0 && S_ISDIR(status.st_mode));
	assert_true(statx(-1, STATE, 0, STATX_MODE, &extended) == 0 && S_ISREG(extended.stx_mode));
	for (size_t i = 0; i < sizeof(old) / sizeof(*old); i++) {
		status.st_mode = 0;
		assert_int_equal(CALL(old[i], int, (int, const char *, void *))(1, UVERBS, &status),
				 0);
		assert_true(S_ISCHR(status.st_mode));
	}
	assert_int_equal(access(UVERBS, R_OK | W_OK), 0);
	assert_int_equal(euidaccess(STATE, R_OK), 0);
	assert_int_equal(faccessat(-1, "/dev/infiniband/rdma_cm", R_OK | W_OK, 0), 0);
}

static void resolved_paths_stay_under_sys(void **state __attribute__((unused)))
{
	char path[PATH_MAX], *allocated = realpath(DEVICE "/ports/../device/", NULL);

	assert_string_equal(allocated, DEVICE "/device");
	free(allocated);
	assert_string_equal(realpath(STATE, path), STATE);
	assert_string_equal(CALL("__realpath_chk", char *,
				 (const char *, char *, size_t))(DEVICE, path, PATH_MAX),
			    DEVICE);
	assert_string_equal(realpath("/dev/infiniband/..", path), "/dev");
	assert_fails(!realpath(DEVICE "/nothing", path), ENOENT);
	assert_fails(readlink(DEVICE, path, sizeof(path)) < 0, EINVAL);
}

static void directories_list_and_lead_on(void **state __attribute__((unused)))
{
	int fd = open(DEVICE "/ports", O_RDONLY);
	struct dirent **entries;
	glob_t found;

	assert_int_equal(scandir("/sys/class/infiniband", &entries, NULL, alphasort), 3);
	assert_string_equal(entries[2]->d_name, "verbena0");
	for (int i = 0; i < 3; i++)
		free(entries[i]);
	free(entries);

	assert_int_equal(glob("/sys/class/infiniband/*/ports/*/st?te", 0, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 1);
	assert_string_equal(found.gl_pathv[0], STATE);
	globfree(&found);

	/* Longer than a hub without clients stays. */
	usleep(400000);
	expect_state(fdopen(openat(fd, "1/state", O_RDONLY), "r"));
	close(fd);
}

static void errors_are_those_of_sysfs(void **state __attribute__((unused)))
{
	struct stat status;

	assert_fails(open(STATE, O_WRONLY) < 0, EACCES);
	assert_fails(open(DEVICE "/new", O_RDONLY | O_CREAT, 0600) < 0, EACCES);
	assert_fails(!fopen(STATE, "r+"), EACCES);
	assert_fails(stat("/sys/class/infiniband/mlx5_0", &status) < 0, ENOENT);
	assert_fails(stat(DEVICE "/ports/2", &status) < 0, ENOENT);
	assert_fails(stat(STATE "/", &status) < 0, ENOTDIR);
	assert_fails(!opendir(STATE), ENOTDIR);
}

static void other_paths_are_untouched(void **state __attribute__((unused)))
{
	mode_t mask = umask(0);
	int fd = open("/tmp", O_TMPFILE | O_WRONLY, 0640);
	char *resolved = realpath("/dev/./null", NULL);
	struct stat status;

	umask(mask);
	assert_true(fstat(fd, &status) == 0 && (status.st_mode & 0777) == 0640);
	close(fd);
	assert_string_equal(resolved, "/dev/null");
	free(resolved);
	assert_fails(stat("/sys/class/infinibandage", &status) < 0, ENOENT);
	assert_fails(stat("", &status) < 0, ENOENT);
	assert_fails(CALL("access", int, (const char *, int))(NULL, F_OK) < 0, EFAULT);
	errno = EDOM;
	assert_true(stat("/", &status) == 0 && stat(STATE, &status) == 0 && errno == EDOM);
}

static void a_first_call_leaves_dlerror_alone(void **state __attribute__((unused)))
{
	assert_null(dlopen("/no/such/library.so", RTLD_NOW));
	assert_int_equal(eaccess("/", X_OK), 0);
	assert_non_null(dlerror());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_first_call_leaves_dlerror_alone),
		cmocka_unit_test(the_open_family),
		cmocka_unit_test(the_stat_family),
		cmocka_unit_test(resolved_paths_stay_under_sys),
		cmocka_unit_test(directories_list_and_lead_on),
		cmocka_unit_test(errors_are_those_of_sysfs),
		cmocka_unit_test(other_paths_are_untouched),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
