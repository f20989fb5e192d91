/* Command lines, and the first steps of every command that is a host. */
#include "cli/nvme/nvme.h"
#include "util/log.h"
#include "util/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define KIB 1024.0

int vb_nvme_next_option(struct vb_nvme_line *line)
{
	for (;;) {
		int before = VB_MAX(optind, 1);
		int code = vb_next_option(line->usage, line->argc, line->argv);
		bool after_dashes = optind > before;

		if (code)
			return code;
		while (optind < line->argc) {
			line->argv[++line->operand_count] = line->argv[optind++];
			if (!after_dashes)
				break;
		}
		if (optind >= line->argc)
			return 0;
	}
}

uint64_t vb_nvme_size_option(const struct vb_nvme_line *line, const char *name)
{
	static const struct vb_unit units[] = {
		{ "", 1 },	  { "b", 1 },	      { "k", KIB },	   { "kb", KIB },
		{ "kib", KIB },	  { "m", KIB * KIB }, { "mb", KIB * KIB }, { "mib", KIB * KIB },
		{ "g", 0x1p30 },  { "gb", 0x1p30 },   { "gib", 0x1p30 },   { "t", 0x1p40 },
		{ "tb", 0x1p40 }, { "tib", 0x1p40 },  { NULL, 0 },
	};
	double bytes;

	if (!vb_parse_quantity(optarg, units, &bytes) || bytes > 0x1p53 ||
	    bytes != (double)(uint64_t)bytes)
		exit(vb_usage_error(line->usage->command, "%s must be a size, such as 4k, not '%s'",
				    name, optarg));
	return (uint64_t)bytes;
}

uint32_t vb_nvme_count_option(const struct vb_nvme_line *line, const char *name, uint32_t most)
{
	static const struct vb_unit bare[] = { { "", 1 }, { NULL, 0 } };
	double count;

	if (!vb_parse_quantity(optarg, bare, &count) || count < 1 || count > most ||
	    count != (uint32_t)count)
		exit(vb_usage_error(line->usage->command,
				    "%s must be a whole number from 1 to %u, not '%s'", name, most,
				    optarg));
	return (uint32_t)count;
}

/* In milliseconds, which must be at least `least`. */
static int32_t duration_option(const struct vb_nvme_line *line, const char *name, int32_t least)
{
	vb_time duration;

	if (!vb_parse_duration(optarg, &duration) || duration < least * VB_MS)
		exit(vb_usage_error(line->usage->command,
				    "%s must be a duration%s, such as 30s, not '%s'", name,
				    least ? " of at least 1ms" : "", optarg));
	return (int32_t)VB_MIN(duration / VB_MS, INT32_MAX);
}

static int32_t reconnect_option(const struct vb_nvme_line *line)
{
	int32_t milliseconds = duration_option(line, "--reconnect", 0);

	return milliseconds ? milliseconds : -1;
}

int vb_nvme_client_option(struct vb_nvme_client *client, struct vb_nvme_line *line)
{
	for (;;) {
		int code = vb_nvme_next_option(line);

		if (code == 'j')
			client->json = true;
		else if (code == 'H')
			client->options.host_nqn = optarg;
		else if (code == 'n')
			client->options.nqn = optarg;
		else if (code == 'N')
			client->nsid = vb_nvme_count_option(line, "--namespace", NVME_NSID_ALL - 1);
		else if (code == 'R')
			client->options.reconnect_ms = reconnect_option(line);
		else if (code == 'T')
			client->options.io_timeout_ms =
				(uint32_t)duration_option(line, "--io-timeout", 1);
		else if (code == 'P')
			client->options.flags |= VB_NVME_NO_DISCOVERED_PATHS;
		else
			return code;
	}
}

int vb_nvme_client_prepare(struct vb_nvme_client *client, const struct vb_nvme_line *line,
			   const char *more)
{
	const struct vb_nvme_options *options = &client->options;
	const char *command = line->usage->command;
	struct vb_nvme_endpoint endpoints[VB_NVME_MAX_PATHS];
	int wanted = more ? 2 : 1, count, status;

	if (line->operand_count < wanted)
		return vb_usage_error(command, "%s is missing",
				      line->operand_count ? more : "the target's address");
	if (line->operand_count > wanted)
		return vb_usage_error(command, "unexpected argument '%s'", line->argv[wanted + 1]);
	client->options.address = line->argv[1];
	count = vb_nvme_endpoints_parse(endpoints, options->address);
	if (count < 0 || (options->nqn && vb_nvme_nqn_check(options->nqn, "subsystem name")) ||
	    (options->host_nqn && vb_nvme_nqn_check(options->host_nqn, "host name")))
		return VB_EXIT_USAGE;
	status = vb_nvme_need_device(endpoints, (unsigned)count, false);
	return status ? status : vb_nvme_need_devices_for_paths(options);
}

int vb_nvme_client_connect(struct vb_nvme_client *client, bool to_write)
{
	const struct vb_nvme_info *info;

	if (vb_nvme_connect(&client->options, &client->host))
		return 1;
	info = vb_nvme_get_info(client->host);
	if (!client->nsid)
		client->nsid = info->namespace_count ? info->namespaces[0].id : 1;
	client->ns = vb_nvme_get_namespace(client->host, client->nsid);
	if (!client->ns)
		vb_warn("%s has no namespace %u; 'verbena nvme identify' lists them",
			client->options.address, client->nsid);
	else if (to_write && client->ns->read_only)
		vb_warn("namespace %u of %s is read-only", client->nsid, client->options.address);
	else
		return 0;
	return 1;
}

struct vb_nvme_failure_text vb_nvme_describe_failure(const struct vb_nvme_io *io)
{
	struct vb_nvme_failure_text out;
	char what[48] = "flush";

	if (io->op != VB_NVME_FLUSH)
		snprintf(what, sizeof(what), "%s at block %" PRIu64,
			 io->op == VB_NVME_READ ? "read" : "write", io->lba);
	snprintf(out.text, sizeof(out.text), "cannot %s: %s (NVMe status 0x%x)", what,
		 vb_nvme_status_text(io->status), io->status);
	return out;
}

int vb_nvme_check_status(const struct vb_nvme_io *io)
{
	if (io->status)
		vb_warn("%s", vb_nvme_describe_failure(io).text);
	return io->status != 0;
}
