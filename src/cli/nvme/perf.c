/* `verbena nvme perf`: keeps a number of I/Os in flight for a while, and times each. */
#include "cli/nvme/nvme.h"
#include "cli/output.h"
#include "util/log.h"
#include "util/random.h"
#include "util/units.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define MAX_DEPTH 1024
#define MAX_IO_SIZE (8 << 20)
#define BATCH 32
/* Each power of two of latency has 2^6 buckets, so a percentile is right to within 1%. */
#define FINE_BITS 6

struct slot {
	struct vb_nvme_io io;
	uint8_t *data; /* with --verify, the second copy follows */
	vb_time started_at;
	bool checking;
};

struct perf {
	struct vb_nvme_client client;
	const char *pattern;
	bool writes, is_random, verify;
	uint32_t size;
	vb_time duration;

	struct slot *slots;
	struct vb_random random;
	uint64_t seed, positions, next_position;
	uint32_t in_flight;

	uint64_t ios;
	vb_time elapsed, fastest, slowest, total_latency;
	uint64_t histogram[64 << FINE_BITS];
};

static const struct vb_usage usage = {
	.command = "nvme perf",
	.help = "Usage: verbena nvme perf ADDRESS[:PORT] [OPTIONS]\n\n"
		"Measure a namespace's speed. The two kinds of write DESTROY its "
		"contents.\n" VB_NVME_HELP_PATHS "\n"
		"  --rw PATTERN                randread (the default), randwrite, read or write\n"
		"  --bs SIZE                   the size of each I/O (default 4k)\n"
		"  --depth COUNT               I/Os in flight (default 32)\n"
		"  --time DURATION             how long to run (default 2s)\n"
		"  --verify                    read each I/O's blocks once more, and "
		"compare\n" VB_NVME_HELP_JSON VB_NVME_IO_HELP,
	.options = (const struct option[]){ { "rw", required_argument, NULL, 'p' },
					    { "bs", required_argument, NULL, 'b' },
					    { "depth", required_argument, NULL, 'd' },
					    { "time", required_argument, NULL, 't' },
					    { "verify", no_argument, NULL, 'v' },
					    VB_NVME_OPTION_JSON,
					    VB_NVME_IO_OPTIONS,
					    { 0 } },
	.takes_operands = true,
};

static const struct {
	const char *name;
	double fraction;
} percentiles[] = { { "p50", 0.5 }, { "p90", 0.9 }, { "p99", 0.99 }, { "p999", 0.999 } };

static int choose_pattern(struct perf *perf, const char *text)
{
	static const char *const names[] = { "read", "write", "randread", "randwrite" };

	for (size_t i = 0; i < VB_LEN(names); i++) {
		if (strcasecmp(text, names[i]) == 0) {
			perf->pattern = names[i];
			perf->writes = i & 1;
			perf->is_random = i & 2;
			return 0;
		}
	}
	return vb_usage_error(usage.command,
			      "--rw must be randread, randwrite, read or write, not '%s'", text);
}

/* Like fio, it takes a bare number for seconds. */
static int choose_duration(struct perf *perf, const char *text)
{
	char seconds[64];

	snprintf(seconds, sizeof(seconds), "%s s", text);
	if ((vb_parse_duration(text, &perf->duration) ||
	     vb_parse_duration(seconds, &perf->duration)) &&
	    perf->duration > 0)
		return 0;
	return vb_usage_error(usage.command, "--time must be a duration, such as 2s, not '%s'",
			      text);
}

static int parse(struct perf *perf, int argc, char **argv)
{
	struct vb_nvme_line line = { .usage = &usage, .argc = argc, .argv = argv };
	struct vb_nvme_options *options = &perf->client.options;
	const char *pattern = "randread", *duration = "2s";
	uint64_t size = 4096;

	options->depth = 32;
	for (int code; (code = vb_nvme_client_option(&perf->client, &line));) {
		if (code == 'p')
			pattern = optarg;
		else if (code == 'b')
			size = vb_nvme_size_option(&line, "--bs");
		else if (code == 'd')
			options->depth = vb_nvme_count_option(&line, "--depth", MAX_DEPTH);
		else if (code == 't')
			duration = optarg;
		else
			perf->verify = true;
	}
	if (choose_pattern(perf, pattern) || choose_duration(perf, duration))
		return VB_EXIT_USAGE;
	if (!size || size % 512 || size > MAX_IO_SIZE)
		return vb_usage_error(usage.command, "--bs must be a multiple of 512, up to %s",
				      vb_format_size(MAX_IO_SIZE).text);
	perf->size = (uint32_t)size;
	options->buffer_size = options->depth * size * (perf->verify ? 2 : 1);
	return vb_nvme_client_prepare(&perf->client, &line, NULL);
}

static int check_limits(struct perf *perf)
{
	const struct vb_nvme_info *info = vb_nvme_get_info(perf->client.host);
	const struct vb_nvme_namespace *ns = perf->client.ns;

	perf->positions = ns->blocks * ns->block_size / perf->size;
	if (perf->size % ns->block_size)
		vb_warn("--bs must be a multiple of the block size, %u", ns->block_size);
	else if (perf->size > info->max_transfer)
		vb_warn("--bs is more than the target's largest transfer, %s",
			vb_format_size(info->max_transfer).text);
	else if (!perf->positions)
		vb_warn("--bs is more than the whole namespace");
	else if (info->depth < perf->client.options.depth)
		vb_warn("--depth is more than the target's queues hold, which is %u", info->depth);
	else
		return 0;
	return 1;
}

static unsigned bucket_of(uint64_t latency)
{
	unsigned shift = latency >> FINE_BITS ? 63 - FINE_BITS - __builtin_clzll(latency) : 0;

	return (shift << FINE_BITS) + (unsigned)(latency >> shift);
}

static vb_time percentile(const struct perf *perf, double fraction)
{
	uint64_t seen = 0;
	unsigned bucket = 0, shift;
	vb_time middle;

	while ((double)(seen += perf->histogram[bucket]) < fraction * (double)perf->ios)
		bucket++;
	shift = bucket >> FINE_BITS ? (bucket >> FINE_BITS) - 1 : 0;
	middle = ((vb_time)(bucket - (shift << FINE_BITS)) << shift) + ((vb_time)1 << shift) / 2;
	return VB_MAX(perf->fastest, VB_MIN(middle, perf->slowest));
}

static void record(struct perf *perf, vb_time latency)
{
	perf->fastest = perf->ios++ ? VB_MIN(perf->fastest, latency) : latency;
	perf->slowest = VB_MAX(perf->slowest, latency);
	perf->total_latency += latency;
	perf->histogram[bucket_of((uint64_t)latency)]++;
}

/* It depends on the place alone, so that two writes in flight to one place agree. */
static void fill(const struct perf *perf, uint8_t *data, uint64_t position)
{
	struct vb_random random = { vb_mix64(perf->seed + position) };

	for (uint32_t at = 0; at < perf->size; at += sizeof(uint64_t))
		memcpy(data + at, &(uint64_t){ vb_random_next(&random) }, sizeof(uint64_t));
}

static int start(struct perf *perf, struct slot *slot, vb_time now)
{
	uint64_t position = perf->is_random ? vb_random_below(&perf->random, perf->positions)
					    : perf->next_position++ % perf->positions;

	slot->io.op = perf->writes ? VB_NVME_WRITE : VB_NVME_READ;
	slot->io.lba = position * slot->io.blocks;
	slot->io.data = slot->data;
	slot->started_at = now;
	slot->checking = false;
	/* Even for a read: one that delivers nothing must not look right. */
	if (perf->verify)
		fill(perf, slot->data, position);
	perf->in_flight++;
	return vb_nvme_submit(perf->client.host, &slot->io) != 0;
}

static int start_check(struct perf *perf, struct slot *slot)
{
	slot->io.op = VB_NVME_READ;
	slot->io.data = memset(slot->data + perf->size, ~slot->data[0], perf->size);
	slot->checking = true;
	return vb_nvme_submit(perf->client.host, &slot->io) != 0;
}

static int finish(struct perf *perf, struct slot *slot, vb_time now, bool go_on)
{
	if (vb_nvme_check_status(&slot->io))
		return 1;
	if (!slot->checking) {
		record(perf, now - slot->started_at);
		if (perf->verify)
			return start_check(perf, slot);
	} else if (memcmp(slot->data, slot->data + perf->size, perf->size) != 0) {
		vb_warn("verification failed: the %u bytes at block %" PRIu64
			" differ from what was "
			"just %s",
			perf->size, slot->io.lba, perf->writes ? "written" : "read");
		return 1;
	}
	perf->in_flight--;
	return go_on ? start(perf, slot, now) : 0;
}

static int prepare_slots(struct perf *perf)
{
	uint32_t depth = perf->client.options.depth;
	uint8_t *data = vb_nvme_buffer(perf->client.host);

	perf->seed = perf->random.state = vb_entropy();
	perf->slots = calloc(depth, sizeof(*perf->slots));
	if (!perf->slots)
		return vb_log_failure(ENOMEM, "cannot start") != 0;
	for (uint32_t i = 0; i < depth; i++) {
		struct slot *slot = &perf->slots[i];

		slot->data = data + i * (perf->client.options.buffer_size / depth);
		slot->io = (struct vb_nvme_io){ .nsid = perf->client.nsid,
						.blocks = perf->size / perf->client.ns->block_size,
						.context = slot };
		fill(perf, slot->data, i);
	}
	return 0;
}

static int measure(struct perf *perf)
{
	vb_time began = vb_now(), now = began;
	int status = 0;

	for (uint32_t i = 0; i < perf->client.options.depth && !status; i++)
		status = start(perf, &perf->slots[i], now);
	while (perf->in_flight && !status) {
		struct vb_nvme_io *done[BATCH];
		int count = vb_nvme_wait(perf->client.host, done, BATCH, -1);

		now = vb_now();
		status = count < 0;
		for (int i = 0; i < count && !status; i++)
			status = finish(perf, done[i]->context, now, now - began < perf->duration);
	}
	perf->elapsed = now - began;
	return status;
}

static double iops(const struct perf *perf)
{
	return (double)perf->ios * VB_SECOND / (double)perf->elapsed;
}

static int print_json(const struct perf *perf)
{
	json_object *document = json_object_new_object(), *latency;

	vb_json_string(document, "rw", perf->pattern);
	vb_json_uint(document, "bs", perf->size);
	vb_json_uint(document, "depth", perf->client.options.depth);
	vb_json_double(document, "seconds", (double)perf->elapsed / VB_SECOND);
	vb_json_uint(document, "ios", perf->ios);
	vb_json_double(document, "iops", iops(perf));
	vb_json_double(document, "bandwidth_bytes_per_second", iops(perf) * perf->size);
	latency = vb_json_object(document, "latency_us");
	vb_json_double(latency, "min", (double)perf->fastest / VB_US);
	vb_json_double(latency, "mean", (double)perf->total_latency / (double)perf->ios / VB_US);
	for (size_t i = 0; i < VB_LEN(percentiles); i++)
		vb_json_double(latency, percentiles[i].name,
			       (double)percentile(perf, percentiles[i].fraction) / VB_US);
	vb_json_double(latency, "max", (double)perf->slowest / VB_US);
	vb_json_bool(document, "verified", perf->verify);
	vb_json_uint(document, "reconnects", vb_nvme_get_info(perf->client.host)->reconnects);
	vb_json_uint(document, "failovers", vb_nvme_get_info(perf->client.host)->failovers);
	return vb_json_print(document);
}

static int print_text(const struct perf *perf)
{
	printf("%s of %s at depth %u for %s%s\n", perf->pattern, vb_format_size(perf->size).text,
	       perf->client.options.depth, vb_format_duration(perf->elapsed).text,
	       perf->verify ? ", all verified" : "");
	printf("  IOPS       %.0f\n", iops(perf));
	printf("  Bandwidth  %s\n", vb_format_quantity(iops(perf) * perf->size, "B/s").text);
	printf("  Latency    ");
	for (size_t i = 0; i < VB_LEN(percentiles); i++)
		printf("p%g %s, ", percentiles[i].fraction * 100,
		       vb_format_duration(percentile(perf, percentiles[i].fraction)).text);
	printf("max %s\n", vb_format_duration(perf->slowest).text);
	return 0;
}

int vb_nvme_perf_main(int argc, char **argv)
{
	struct perf perf = { 0 };
	int status = parse(&perf, argc, argv);

	if (status)
		return status;
	status = vb_nvme_client_connect(&perf.client, perf.writes) || check_limits(&perf) ||
		 prepare_slots(&perf) || measure(&perf);
	if (!status)
		status = perf.client.json ? print_json(&perf) : print_text(&perf);
	vb_nvme_disconnect(perf.client.host);
	free(perf.slots);
	return status;
}
