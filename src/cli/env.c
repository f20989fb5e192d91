/* verbena env */
#include "cli/options.h"
#include "cli/output.h"
#include "hub/protocol/locate.h"

#include <stdio.h>
#include <stdlib.h>

enum format {
	FORMAT_SHELL,
	FORMAT_PLAIN = 'p',
	FORMAT_JSON = 'j',
};

static const struct vb_usage usage = {
	.command = "env",
	.help = "Usage: verbena env [OPTIONS]\n"
		"Print the variables that 'verbena run' would set: eval \"$(verbena env)\"\n\n"
		"Options:\n"
		"  --plain                     NAME=VALUE lines, for $GITHUB_ENV, docker "
		"--env-file\n"
		"                              and systemd's EnvironmentFile\n"
		"  --json                      a JSON object\n",
	.set = VB_OPTIONS_RUN,
	.options = (const struct option[]){ { "plain", no_argument, NULL, FORMAT_PLAIN },
					    { "json", no_argument, NULL, FORMAT_JSON },
					    { NULL, 0, NULL, 0 } },
};

static void print_export(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++)
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	puts("'");
}

static void add_variable(json_object *variables, const char *name)
{
	const char *value = getenv(name);

	if (value && *value)
		vb_json_string(variables, name, value);
}

static json_object *collect(void)
{
	json_object *variables = json_object_new_object();
	const char *preload = getenv("LD_PRELOAD"), *chosen = getenv("VERBENA_PRELOAD");

	add_variable(variables, "LD_PRELOAD");
	/* A library whose path has a space is found through the search path. */
	if ((preload && !strstr(preload, "/" VB_LIBRARY_NAME)) || (chosen && strchr(chosen, ' ')))
		add_variable(variables, "LD_LIBRARY_PATH");
	add_variable(variables, "ASAN_OPTIONS");
	for (const struct vb_device_option *option = vb_device_options; option->name; option++)
		add_variable(variables, option->variable);
	return variables;
}

static int print_lines(json_object *variables, enum format format)
{
	json_object_object_foreach(variables, key, entry)
	{
		if (format == FORMAT_PLAIN && strchr(json_object_get_string(entry), '\n'))
			return vb_usage_error("env", "--plain cannot hold the line break in %s",
					      key);
	}
	json_object_object_foreach(variables, name, value)
	{
		if (format == FORMAT_PLAIN)
			printf("%s=%s\n", name, json_object_get_string(value));
		else
			print_export(name, json_object_get_string(value));
	}
	return 0;
}

static int print_environment(int argc, char **argv)
{
	enum format format = FORMAT_SHELL;
	struct vb_config config;
	json_object *variables;
	int status;

	for (int option; (option = vb_next_option(&usage, argc, argv));)
		format = (enum format)option;
	status = vb_settle_options(&config);
	if (status)
		return status;
	if (vb_export_preload())
		return 1;
	variables = collect();
	if (format == FORMAT_JSON)
		return vb_json_print(variables);
	status = print_lines(variables, format);
	json_object_put(variables);
	return status;
}

VB_COMMAND("env", print_environment, "print the same settings as shell exports")
