/* verbena hub */
#include "hub/server/hub.h"
#include "cli/options.h"

static const struct vb_usage usage = {
	.command = "hub",
	.help = "Usage: verbena hub [OPTIONS]\n"
		"Run a device's helper process in the foreground, until it is signalled.\n"
		"Programs start one by themselves; this is for containers whose PID 1 would\n"
		"otherwise adopt it, and for keeping counters from one program to the next.\n\n"
		"Options:\n"
		"  --on-demand                 as programs start it: silent, and gone after them\n",
	.set = VB_OPTIONS_HUB,
	.options = (const struct option[]){ { "on-demand", no_argument, NULL, 'o' },
					    { NULL, 0, NULL, 0 } },
};

static int run_hub(int argc, char **argv)
{
	struct vb_config config;
	bool on_demand = false;

	while (vb_next_option(&usage, argc, argv))
		on_demand = true;
	if (vb_config_load(&config))
		return VB_EXIT_USAGE;
	return vb_hub_run(&config, on_demand) ? 1 : 0;
}

VB_COMMAND("hub", run_hub, "run the device's helper process in the foreground")
