#include "findings/settings.h"

#include "findings/report.h"
#include "util/log.h"
#include "util/random.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#define CHECK "VERBENA_CHECK"
#define SEED "VERBENA_CHECK_SEED"
#define REPORT "VERBENA_CHECK_REPORT"
#define SUPPRESS "VERBENA_CHECK_SUPPRESS"
/* The report that an enclosing run has begun. */
#define BEGUN "VERBENA_CHECK_BEGUN"

/* Short enough to type. */
#define RANDOM_SEEDS 1000000

/* An empty variable counts as unset. */
static const char *setting(const char *name)
{
	const char *text = getenv(name);

	return text && *text ? text : NULL;
}

/* 1, 0, or -1 for a bad word. Each of the other options implies --check. */
static int read_switch(void)
{
	static const char *const words[] = { "0", "1", "off", "on", "no", "yes", "false", "true" };

	if (!setting(CHECK))
		return setting(SEED) || setting(REPORT) || setting(SUPPRESS);
	for (size_t i = 0; i < VB_LEN(words); i++)
		if (strcasecmp(setting(CHECK), words[i]) == 0)
			return (int)(i % 2);
	return -1;
}

bool vb_check_is_wanted(void)
{
	return read_switch() != 0;
}

static int load_seed(uint64_t *seed)
{
	const char *text = setting(SEED);

	errno = 0;
	*seed = text ? strtoull(text, NULL, 10) : vb_entropy() % RANDOM_SEEDS;
	if (!text || (!errno && !text[strspn(text, "0123456789")]))
		return 0;
	vb_warn("--check-seed (" SEED ") must be a whole number below 2^64, not '%s'", text);
	return -EINVAL;
}

int vb_check_settings_load(struct vb_check_settings *settings)
{
	int err;

	*settings = (struct vb_check_settings){ 0 };
	if (read_switch() < 0) {
		vb_warn("--check (" CHECK ") must be 1 or 0, not '%s'", setting(CHECK));
		return -EINVAL;
	}
	err = load_seed(&settings->seed);
	if (!err && setting(SUPPRESS))
		err = vb_suppressions_load(&settings->suppressions, setting(SUPPRESS));
	if (!err && setting(REPORT)) {
		vb_report_join(setting(REPORT));
		settings->report = realpath(setting(REPORT), NULL);
	}
	return err;
}

/* Each process opens the file anew, perhaps from another directory. */
static int settle_path(const char *name)
{
	char *path = realpath(setting(name), NULL);
	struct stat status;
	int err = 0;

	if (!path || stat(path, &status) < 0 ||
	    !(S_ISREG(status.st_mode) || S_ISCHR(status.st_mode))) {
		vb_warn("every process reads %s for itself, so it cannot be a pipe", setting(name));
		err = -EINVAL;
	} else if (setenv(name, path, 1) < 0) {
		err = vb_fail(errno, "cannot set the environment");
	}
	free(path);
	return err;
}

static bool is_same_file(const char *one, const char *other)
{
	struct stat a, b;

	return one && other && stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
	       a.st_ino == b.st_ino;
}

static int settle_suppressions(void)
{
	struct vb_suppressions suppressions = { 0 };
	int err = vb_suppressions_load(&suppressions, setting(SUPPRESS));

	vb_suppressions_free(&suppressions);
	if (!err && is_same_file(setting(SUPPRESS), setting(REPORT))) {
		vb_warn("the report would overwrite the suppressions in %s", setting(SUPPRESS));
		return -EINVAL;
	}
	return err ? err : settle_path(SUPPRESS);
}

static int settle_report(void)
{
	int err = is_same_file(setting(REPORT), setting(BEGUN)) ? 0
								: vb_report_begin(setting(REPORT));

	if (!err)
		err = settle_path(REPORT);
	if (!err && setenv(BEGUN, setting(REPORT), 1) < 0)
		err = vb_fail(errno, "cannot set the environment");
	return err;
}

int vb_check_settings_settle(void)
{
	struct vb_check_settings settings;
	int err;

	if (read_switch() <= 0)
		return read_switch() ? vb_check_settings_load(&settings) : 0;
	err = load_seed(&settings.seed);
	if (!err && setting(SUPPRESS))
		err = settle_suppressions();
	if (!err)
		err = vb_symbols_init();
	return !err && setting(REPORT) ? settle_report() : err;
}

void vb_check_settings_share_seed(void)
{
	char text[24];

	if (!vb_check_is_wanted() || setting(SEED))
		return;
	snprintf(text, sizeof(text), "%u", (unsigned)(vb_entropy() % RANDOM_SEEDS));
	setenv(SEED, text, 1);
}
