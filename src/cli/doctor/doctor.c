/* verbena doctor */
#include "cli/doctor/checks.h"
#include "cli/options.h"
#include "cli/output.h"

#include <signal.h>
#include <stdio.h>

static const struct vb_usage usage = {
	.command = "doctor",
	.help = "Usage: verbena doctor [OPTIONS]\n"
		"Say what this machine allows, what each refusal costs, and how to mend it.\n"
		"The exit status is 1 only if programs cannot use the device at all.\n\n"
		"Options:\n" VB_JSON_HELP,
	.set = VB_OPTIONS_HUB,
	.options = vb_json_option,
};

static const char *const results[] = { "ok", "limited", "failed" };

static void report(json_object *checks, const char *name, const struct vb_diagnosis *finding)
{
	json_object *entry;

	if (!checks) {
		printf("%-8s %-19s %s\n", results[finding->result], name, finding->detail);
		if (finding->result != VB_DOCTOR_OK)
			printf("%8s   cost: %s\n%8s   mend: %s\n", "", finding->cost, "",
			       finding->mend);
		fflush(stdout);
		return;
	}
	entry = vb_json_object(checks, NULL);
	vb_json_string(entry, "name", name);
	vb_json_string(entry, "status", results[finding->result]);
	vb_json_string(entry, "detail", finding->detail);
	vb_json_string(entry, "cost", finding->cost);
	vb_json_string(entry, "mend", finding->mend);
}

static enum vb_doctor_result run_checks(const struct vb_config *config, json_object *checks)
{
	enum vb_doctor_result worst = VB_DOCTOR_OK;

	for (const struct vb_check *check = vb_checks; check->name; check++) {
		struct vb_diagnosis finding = { .result = VB_DOCTOR_OK };

		check->run(&finding, config);
		report(checks, check->name, &finding);
		worst = VB_MAX(worst, finding.result);
	}
	return worst;
}

static int doctor(int argc, char **argv)
{
	static const char *const summaries[] = {
		"Verbena works here, at full speed.",
		"Verbena works here, with the limits above.",
		"Verbena does not work here yet.",
	};
	json_object *document = NULL;
	struct vb_config config;
	enum vb_doctor_result worst;
	bool json = false;
	int err;

	while (vb_next_option(&usage, argc, argv))
		json = true;
	err = vb_config_load(&config);
	if (err)
		return err == -EINVAL ? VB_EXIT_USAGE : 1;
	/* If this fails, the check of the device says so. */
	vb_restart_preloaded(argc, argv);
	signal(SIGCHLD, SIG_DFL);
	if (json)
		document = vb_json_document();
	worst = run_checks(&config, json ? vb_json_array(document, "checks") : NULL);
	if (!json) {
		printf("\n%s\n", summaries[worst]);
		return worst == VB_DOCTOR_FAILED;
	}
	vb_json_string(document, "status", results[worst]);
	return vb_json_print(document) || worst == VB_DOCTOR_FAILED;
}

VB_COMMAND("doctor", doctor, "check what this machine allows")
