/* `verbena nvme ana`. */
#include "cli/nvme/control.h"
#include "cli/nvme/nvme.h"
#include "fabric/values.h"
#include "util/log.h"

#define ANSWER_TIME (10 * VB_SECOND)

static const struct vb_usage usage = {
	.command = "nvme ana",
	.help = "Usage: verbena nvme ana ADDRESS[:PORT] STATE [OPTIONS]\n\n"
		"Set the ANA state of one path of a target that runs on this machine, and tell "
		"its\n"
		"hosts. ADDRESS is as it was given to --listen. STATE is optimized, "
		"non-optimized,\n"
		"inaccessible, persistent-loss or change. 'verbena stat' shows the states.\n\n"
		"  --namespace ID              only for this namespace (default: all)\n",
	.set = VB_OPTIONS_HUB,
	.options = (const struct option[]){ { "namespace", required_argument, NULL, 'N' }, { 0 } },
	.takes_operands = true,
};

/* 0 if there is none of that name. */
static unsigned find_state(const char *name)
{
	unsigned state = NVME_ANA_STATE_CHANGE;

	while (state && !(vb_nvme_ana_state_name(state) &&
			  vb_same_name(name, vb_nvme_ana_state_name(state))))
		state--;
	return state;
}

static int set_state(const char *dir, const struct vb_nvme_endpoint *path, uint32_t nsid,
		     unsigned state)
{
	json_object *request = vb_nvme_control_request("ana"), *answers;
	bool has_path = false, done = false;

	vb_json_string(request, "address", path->text);
	vb_json_uint(request, "namespace", nsid);
	vb_json_uint(request, "state", state);
	answers = vb_nvme_control_ask_all(dir, request, ANSWER_TIME);
	for (size_t i = 0; i < json_object_array_length(answers); i++) {
		json_object *result =
			json_object_object_get(json_object_array_get_idx(answers, i), "done");

		has_path |= result != NULL;
		done |= json_object_get_boolean(result);
	}
	json_object_put(answers);
	if (!has_path)
		vb_warn("no target of %s listens on %s; 'verbena stat' lists their paths", dir,
			path->text);
	else if (!done)
		vb_warn("the target on %s has no namespace %u", path->text, nsid);
	return !done;
}

int vb_nvme_ana_main(int argc, char **argv)
{
	struct vb_nvme_line line = { .usage = &usage, .argc = argc, .argv = argv };
	struct vb_nvme_endpoint path;
	struct vb_config config;
	uint32_t nsid = 0;

	while (vb_nvme_next_option(&line))
		nsid = vb_nvme_count_option(&line, "--namespace", NVME_NSID_ALL - 1);
	if (line.operand_count < 2)
		return vb_usage_error(usage.command, "the %s is missing",
				      line.operand_count ? "state" : "path's address");
	if (line.operand_count > 2)
		return vb_usage_error(usage.command, "unexpected argument '%s'", argv[3]);
	if (!find_state(argv[2]))
		return vb_usage_error(usage.command,
				      "the state must be optimized, non-optimized, inaccessible, "
				      "persistent-loss or change, not '%s'",
				      argv[2]);
	if (vb_nvme_endpoint_parse(&path, argv[1]) || vb_config_load(&config))
		return VB_EXIT_USAGE;
	return set_state(config.dir, &path, nsid, find_state(argv[2]));
}
