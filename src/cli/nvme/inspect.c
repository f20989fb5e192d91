/* `verbena nvme discover` and `verbena nvme identify`. */
#include "cli/nvme/nvme.h"
#include "cli/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <uuid/uuid.h>

static int parse(struct vb_nvme_client *client, const struct vb_usage *usage, int argc, char **argv)
{
	struct vb_nvme_line line = { .usage = usage, .argc = argc, .argv = argv };

	vb_nvme_client_option(client, &line);
	return vb_nvme_client_prepare(client, &line, NULL);
}

static int print_entries_json(const struct vb_nvme_subsystem_entry *entries, int count)
{
	json_object *document = json_object_new_object();
	json_object *list = vb_json_array(document, "subsystems");

	for (int i = 0; i < count; i++) {
		json_object *entry = vb_json_object(list, NULL);

		vb_json_string(entry, "nqn", entries[i].nqn);
		vb_json_string(entry, "type", entries[i].is_discovery ? "discovery" : "nvme");
		vb_json_string(entry, "transport", entries[i].transport);
		vb_json_string(entry, "provider", entries[i].provider);
		vb_json_string(entry, "address", entries[i].address);
		vb_json_string(entry, "port", entries[i].port);
	}
	return vb_json_print(document);
}

static void print_entries(const struct vb_nvme_subsystem_entry *entries, int count)
{
	if (!count) {
		puts("The target offers this host no subsystem.");
		return;
	}
	printf("%-20s %-6s %-10s %-12s %s\n", "ADDRESS", "PORT", "TRANSPORT", "PROVIDER", "NQN");
	for (int i = 0; i < count; i++)
		printf("%-20s %-6s %-10s %-12s %s\n", entries[i].address, entries[i].port,
		       entries[i].transport, entries[i].provider, entries[i].nqn);
}

static const struct vb_usage discover_usage = {
	.command = "nvme discover",
	.help = "Usage: verbena nvme discover ADDRESS[:PORT] [OPTIONS]\n\n"
		"List the subsystems that a target offers to this host.\n\n" VB_NVME_HELP_HOST_NQN
			VB_NVME_HELP_JSON,
	.options = (const struct option[]){ VB_NVME_OPTION_HOST_NQN, VB_NVME_OPTION_JSON, { 0 } },
	.takes_operands = true,
};

int vb_nvme_discover_main(int argc, char **argv)
{
	struct vb_nvme_subsystem_entry *entries;
	struct vb_nvme_client client = { .options.flags = VB_NVME_NO_DISCOVERED_PATHS };
	int count, status = parse(&client, &discover_usage, argc, argv);

	if (status)
		return status;
	count = vb_nvme_discover(&client.options, &entries);
	if (count < 0)
		return 1;
	if (client.json)
		status = print_entries_json(entries, count);
	else
		print_entries(entries, count);
	free(entries);
	return status;
}

/* NULL for a namespace that has none. */
static const char *uuid_text(const struct vb_nvme_namespace *ns, char text[UUID_STR_LEN])
{
	uuid_unparse_lower(ns->uuid, text);
	return uuid_is_null(ns->uuid) ? NULL : text;
}

static void add_paths(json_object *list, const struct vb_nvme_host *host, uint32_t nsid)
{
	struct vb_nvme_path_info path;

	for (uint32_t i = 0; i < vb_nvme_get_info(host)->path_count; i++) {
		json_object *entry = vb_json_object(list, NULL);

		vb_nvme_get_path(host, i, nsid, &path);
		vb_json_string(entry, "address", path.address);
		vb_json_string(entry, "state", path.state);
		vb_json_known_uint(entry, "controller_id", path.controller_id);
		vb_json_bool(entry, "in_use", path.in_use);
	}
}

static void print_paths(const struct vb_nvme_host *host)
{
	const struct vb_nvme_info *info = vb_nvme_get_info(host);
	struct vb_nvme_path_info path;

	printf("\n%-10s %-16s %s\n", "NAMESPACE", "STATE", "PATH");
	for (uint32_t n = 0; n < info->namespace_count; n++) {
		for (uint32_t i = 0; i < info->path_count; i++) {
			vb_nvme_get_path(host, i, info->namespaces[n].id, &path);
			printf("%-10u %-16s %s%s\n", info->namespaces[n].id, path.state,
			       path.address, path.in_use ? ", in use" : "");
		}
	}
}

static int print_info_json(const struct vb_nvme_host *host, const char *version)
{
	const struct vb_nvme_info *info = vb_nvme_get_info(host);
	json_object *document = json_object_new_object(), *list;
	char uuid[UUID_STR_LEN];

	vb_json_string(document, "nqn", info->nqn);
	vb_json_string(document, "host_nqn", info->host_nqn);
	vb_json_string(document, "model", info->model);
	vb_json_string(document, "serial", info->serial);
	vb_json_string(document, "firmware", info->firmware);
	vb_json_string(document, "nvme_version", version);
	vb_json_uint(document, "controller_id", info->controller_id);
	vb_json_uint(document, "max_transfer_bytes", info->max_transfer);
	vb_json_uint(document, "in_capsule_bytes", info->capsule_data);
	list = vb_json_array(document, "namespaces");
	for (uint32_t i = 0; i < info->namespace_count; i++) {
		const struct vb_nvme_namespace *ns = &info->namespaces[i];
		json_object *entry = vb_json_object(list, NULL);

		vb_json_uint(entry, "id", ns->id);
		vb_json_uint(entry, "bytes", ns->blocks * ns->block_size);
		vb_json_uint(entry, "blocks", ns->blocks);
		vb_json_uint(entry, "block_size", ns->block_size);
		vb_json_bool(entry, "read_only", ns->read_only);
		vb_json_string(entry, "uuid", uuid_text(ns, uuid));
		add_paths(vb_json_array(entry, "paths"), host, ns->id);
	}
	return vb_json_print(document);
}

static void print_info(const struct vb_nvme_info *info, const char *version)
{
	printf("Subsystem   %s\n", info->nqn);
	printf("Host        %s\n", info->host_nqn);
	printf("Controller  %u: %s %s, serial %s, NVMe %s\n", info->controller_id, info->model,
	       info->firmware, info->serial, version);
	printf("Transfers   up to %s, and %s in a capsule\n\n",
	       vb_format_size(info->max_transfer).text, vb_format_size(info->capsule_data).text);
	printf("%-10s %-10s %-6s %-11s %s\n", "NAMESPACE", "SIZE", "BLOCK", "ACCESS", "UUID");
	for (uint32_t i = 0; i < info->namespace_count; i++) {
		const struct vb_nvme_namespace *ns = &info->namespaces[i];
		char uuid[UUID_STR_LEN];

		printf("%-10u %-10s %-6u %-11s %s\n", ns->id,
		       vb_format_size(ns->blocks * ns->block_size).text, ns->block_size,
		       ns->read_only ? "read-only" : "read-write",
		       uuid_text(ns, uuid) ? uuid : "-");
	}
}

static const struct vb_usage identify_usage = {
	.command = "nvme identify",
	.help = "Usage: verbena nvme identify ADDRESS[:PORT] [OPTIONS]\n\n"
		"Show a target's controller, namespaces and paths.\n" VB_NVME_HELP_PATHS
		"\n" VB_NVME_HELP_NQN VB_NVME_HELP_NO_DISCOVERED_PATHS VB_NVME_HELP_HOST_NQN
			VB_NVME_HELP_JSON,
	.options = (const struct option[]){ VB_NVME_OPTION_NQN,
					    VB_NVME_OPTION_NO_DISCOVERED_PATHS,
					    VB_NVME_OPTION_HOST_NQN,
					    VB_NVME_OPTION_JSON,
					    { 0 } },
	.takes_operands = true,
};

int vb_nvme_identify_main(int argc, char **argv)
{
	struct vb_nvme_client client = { 0 };
	int status = parse(&client, &identify_usage, argc, argv);
	const struct vb_nvme_info *info;
	char version[16];

	if (status)
		return status;
	if (vb_nvme_connect(&client.options, &client.host))
		return 1;
	info = vb_nvme_get_info(client.host);
	snprintf(version, sizeof(version), "%u.%u", NVME_MAJOR(info->version),
		 NVME_MINOR(info->version));
	if (client.json) {
		status = print_info_json(client.host, version);
	} else {
		print_info(info, version);
		print_paths(client.host);
	}
	vb_nvme_disconnect(client.host);
	return status;
}
