/* verbena hub */
#include "hub/server/hub.h"
#include "cli/options.h"

#include <stdlib.h>

static const struct vb_usage usage = {
	.command = "hub",
	.help = "Usage: verbena hub [OPTIONS]\n"
		"Run a device's helper process in the foreground, until it is signalled.\n"
		"Programs start one by themselves; this is for containers whose PID 1 would\n"
		"otherwise adopt it, and for keeping counters from one program to the next.\n\n"
		"Options:\n"
		"  --on-demand                 as programs start it: silent, and gone after them\n"
		"  --host IP                   likewise: the hub of this name, with no device "
		"until\n"
		"                              a program asks for one\n",
	.set = VB_OPTIONS_HUB,
	.options = (const struct option[]){ { "on-demand", no_argument, NULL, 'o' },
					    { "host", required_argument, NULL, 'H' },
					    { NULL, 0, NULL, 0 } },
};

/* The program's variables have come along, but its devices arrive with its hello. */
static int load_without_devices(struct vb_config *config, const char *host)
{
	unsetenv("VERBENA_NETDEV");
	unsetenv("VERBENA_ADDRESS");
	if (vb_config_load(config))
		return VB_EXIT_USAGE;
	config->device_count = 0;
	if (vb_addr_parse(&config->address, host))
		return 0;
	return vb_usage_error("hub", "--host must be an IP address, not '%s'", host);
}

static int run_hub(int argc, char **argv)
{
	struct vb_config config;
	const char *host = NULL;
	bool on_demand = false;

	for (int option; (option = vb_next_option(&usage, argc, argv));) {
		if (option == 'H')
			host = optarg;
		else
			on_demand = true;
	}
	if (host ? load_without_devices(&config, host) : vb_config_load(&config))
		return VB_EXIT_USAGE;
	return vb_hub_run(&config, on_demand) ? 1 : 0;
}

VB_COMMAND("hub", run_hub, "run the device's helper process in the foreground")
