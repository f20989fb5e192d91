/* verbena fault */
#include "cli/cluster/power.h"
#include "cli/fault_show.h"
#include "cli/nvme/targets.h"
#include "cli/options.h"
#include "fabric/words.h"
#include "hub/protocol/faults.h"
#include "hub/server/faults/file.h"
#include "util/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MOST_WORDS 16
#define MOST_FABRICS 64

static const char help[] =
	"Usage: verbena fault [show] [--json]    the fabric's links and faults\n"
	"       verbena fault FAULT [OPTIONS]    break something, for running programs\n"
	"       verbena fault apply FILE         add a fault file's events, timed from now\n"
	"       verbena fault clear              remove every fault\n"
	"       verbena fault check FILE         say how a fault file is understood\n\n"
	"Faults of links, for programs that use the wire. A LINK is spine0, leaf1,\n"
	"leaf0-spine1, spines, a host's address, or all.\n"
	"  cut LINK, restore LINK\n"
	"  flap LINK [--down 100ms] [--up 100ms]\n"
	"  loss 1%, duplicate 1%, corrupt 1%\n"
	"  burst-loss 0.1% [--length 10]\n"
	"  reorder 1% [--by 200us]\n"
	"  delay 250us, jitter 50us\n"
	"  rate 1Gbit/s [--buffer 1MiB] [--ecn 64KiB|off]\n"
	"  drop KIND [--nth 1] [--count 1|all]   KIND: any, send, write, read, read-response,\n"
	"                              atomic, atomic-ack, ack, nak, rnr-nak, cnp, cm, cm-req...\n"
	"  --link LINK                 where, for those that name no link (default all)\n"
	"  --direction up|down|both    up is towards the spines\n\n"
	"Faults of the disks of 'verbena nvme serve':\n"
	"  disk-error STATUS           read-error, write-fault, capacity-exceeded, 0x281...\n"
	"  disk-delay 10ms             add latency\n"
	"  disk-hang                   a command never completes\n"
	"  disk-reset                  end every controller\n"
	"  power-cut                   the same, and take back what was not flushed: this\n"
	"                              CHANGES the target's files\n"
	"  --command any|read|write|flush|write-zeroes|deallocate\n"
	"  --blocks FIRST-LAST, --namespace ID, --nth 1, --count 1|all  which commands\n\n"
	"Faults of devices, for any program:\n"
	"  port down|up\n"
	"  qp-error all|QPN\n"
	"  fatal\n"
	"  fail VERB [--nth 1] [--count 1|all] [--errno ENOMEM]\n"
	"  --nic NAME                  which device, such as verbena1 (default all)\n"
	"  --host IP, --program NAME, --pid PID  whom (default everybody)\n\n"
	"Faults of hosts, in a cluster, where a host's address may be a name such as host1:\n"
	"  crash HOST, restore HOST    a power cut: its programs die, and nothing is sent\n\n"
	"Options:\n"
	"  --at DURATION               begin this long from now\n"
	"  --for DURATION              end after this long\n"
	"  --every DURATION            repeat\n"
	"  --faults FILE               act on the programs that run with this file, in any\n"
	"                              directory or namespace (default: those of --dir)\n"
	"  --dir DIRECTORY             the runtime directory (default VERBENA_DIR)\n"
	"  --json                      print the resulting state as JSON\n"
	"  -h, --help                  show this help\n";

enum action {
	SHOW,
	APPLY,
	CLEAR,
	CHECK,
	INJECT,
};

struct order {
	enum action action;
	struct vb_word words[MOST_WORDS]; /* the first is the action and its operand */
	size_t word_count;
	const char *file;
	bool json;

	json_object *fabrics;
	ino_t done[MOST_FABRICS];
	size_t done_count;
	bool breaks_links, any_wire, breaks_disks;
	const char *dir; /* where to look for NVMe targets */
	int status;
};

static int take_operand(struct order *order, const char *word)
{
	struct vb_word *first = &order->words[0];

	if (!first->key)
		first->key = word;
	else if (!*first->value)
		first->value = word;
	else
		return vb_usage_error("fault", "unexpected argument '%s'", word);
	return 0;
}

static int take_option(struct order *order, const char *key, const char *value)
{
	if (!value)
		return vb_usage_error("fault", "--%s needs a value", key);
	if (strcmp(key, "dir") == 0)
		setenv("VERBENA_DIR", value, 1);
	else if (strcmp(key, "faults") == 0)
		order->file = value;
	else if (order->word_count < MOST_WORDS)
		order->words[order->word_count++] = (struct vb_word){ key, value };
	else
		return vb_usage_error("fault", "too many options");
	return 0;
}

/* Returns 0 for any other word, which gets the list of faults later. */
static int refuse_misplaced(const char *word)
{
	struct stat status;

	if (*word == '-')
		return vb_usage_error("fault", "unknown option '%s'", word);
	if (strchr(word, '.') && stat(word, &status) == 0 && S_ISREG(status.st_mode))
		return vb_usage_error("fault", "%s is a file: put 'apply' or 'check' before it",
				      word);
	return 0;
}

static int choose_action(struct order *order)
{
	static const char *const names[] = { "show", "apply", "clear", "check", NULL };
	const struct vb_word *first = &order->words[0];
	struct vb_complaint complaint;
	unsigned choice = SHOW;

	if (first->key && !vb_read_choice(first->key, names, &choice, &complaint)) {
		order->action = INJECT;
		return vb_is_fault_name(first->key) ? 0 : refuse_misplaced(first->key);
	}
	order->action = choice;
	if (order->word_count > 1)
		return vb_usage_error("fault", "unknown option '--%s'", order->words[1].key);
	if ((choice == APPLY || choice == CHECK) && !*first->value)
		return vb_usage_error("fault", "%s needs a file", first->key);
	if ((choice == SHOW || choice == CLEAR) && *first->value)
		return vb_usage_error("fault", "unexpected argument '%s'", first->value);
	return 0;
}

/* The options are the keys of a fault file, so getopt cannot list them. */
static int parse_order(struct order *order, int argc, char **argv)
{
	int status = 0;

	order->words[order->word_count++].value = "";
	for (int i = 1; i < argc && !status; i++) {
		char *word = argv[i], *equals = strchr(word, '=');

		if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
			fputs(help, stdout);
			exit(0);
		}
		if (strcmp(word, "--json") == 0) {
			order->json = true;
		} else if (strncmp(word, "--", 2) != 0) {
			status = take_operand(order, word);
		} else {
			if (equals)
				*equals = '\0';
			status = take_option(order, word + 2, equals ? equals + 1 : argv[++i]);
		}
	}
	return status ? status : choose_action(order);
}

static int parse_fault(struct vb_fault *fault, const struct order *order,
		       const struct vb_plan *plan)
{
	struct vb_complaint complaint;
	size_t culprit;

	if (vb_fault_parse(fault, plan, order->words, order->word_count, &culprit, &complaint))
		return 0;
	return vb_usage_error("fault", "%s", complaint.text);
}

static int add(struct order *order, struct vb_fabric *fabric, struct vb_fault fault, vb_time now)
{
	fault.live = true;
	order->breaks_links |= fault.kind < VB_FAULT_RESTORE;
	order->breaks_disks |= vb_fault_is_of_disk(&fault);
	if (fault.kind == VB_FAULT_POWER_CUT && vb_nvme_targets_check_power_cut(order->dir))
		return 1;
	if (vb_fabric_add(fabric, &fault, now))
		return 0;
	vb_warn("the fabric already has %d faults; see 'verbena fault clear'", VB_MAX_FAULTS);
	return 1;
}

static int add_file(struct order *order, struct vb_fabric *fabric, vb_time now)
{
	static struct vb_fault_file file;
	int status = 0;

	vb_plan_init(&file.plan);
	file.plan.leaves = fabric->plan.leaves;
	file.plan.spines = fabric->plan.spines;
	if (vb_fault_file_load(&file, order->words[0].value)) {
		vb_warn("%s", file.problem);
		return 1;
	}
	if (file.plan.leaves != fabric->plan.leaves || file.plan.spines != fabric->plan.spines) {
		vb_warn("%s has another topology than the running fabric (leaves %u, spines %u)",
			order->words[0].value, fabric->plan.leaves, fabric->plan.spines);
		return 1;
	}
	for (uint32_t i = 0; i < file.plan.fault_count && !status; i++)
		status = add(order, fabric, file.plan.faults[i], now);
	return status;
}

/* Changes the private copy of the plan. Returns an exit status. */
static int edit(struct order *order, struct vb_fabric *fabric)
{
	struct vb_fault fault;
	int status;

	if (order->action == APPLY)
		return add_file(order, fabric, vb_now());
	if (order->action == CLEAR) {
		fabric->plan.fault_count = 0;
		return 0;
	}
	status = parse_fault(&fault, order, &fabric->plan);
	return status ? status : add(order, fabric, fault, vb_now());
}

static void report(struct order *order, struct vb_fabric *fabric, const char *path)
{
	if (order->json) {
		vb_fabric_to_json(vb_json_object(order->fabrics, NULL), fabric, path, vb_now());
	} else if (order->action == SHOW || order->action == CHECK) {
		fputs(order->done_count > 1 ? "\n" : "", stdout);
		vb_fabric_print(fabric, path, vb_now());
	}
}

/* Several hubs may lead to one fabric. */
static bool is_new(struct order *order, const struct vb_fabric_file *file)
{
	struct stat status;

	if (fstat(file->fd, &status) < 0 || order->done_count == MOST_FABRICS)
		return false;
	for (size_t i = 0; i < order->done_count; i++) {
		if (order->done[i] == status.st_ino)
			return false;
	}
	order->done[order->done_count++] = status.st_ino;
	return true;
}

/* Closes the file. */
static void carry_out(struct order *order, struct vb_fabric_file *file)
{
	static struct vb_fabric fabric;
	int err;

	if (order->status || !is_new(order, file))
		goto out_close;
	err = vb_fabric_file_lock(file);
	if (err) {
		order->status = vb_log_failure(-err, "cannot lock the fabric") != 0;
		goto out_close;
	}
	vb_fabric_init(&fabric, &file->block->shared);
	if (order->action != SHOW) {
		order->status = edit(order, &fabric);
		if (!order->status)
			vb_fabric_publish(&fabric);
	}
	vb_fabric_file_unlock(file);
	if (!order->status)
		report(order, &fabric, file->block->file);
out_close:
	vb_fabric_file_close(file);
}

static bool sends_packets(struct vb_hub_client *client, const struct vb_config *config)
{
	const struct vb_host *host = vb_hub_client_host(client);
	struct vb_port port;

	if (config->kind != VB_KIND_ROCE)
		return false;
	for (size_t slot = 1; slot < VB_SLOTS; slot++) {
		if (vb_load(&host->processes[slot].id) && host->processes[slot].wire)
			return true;
	}
	vb_hub_client_port(client, &port);
	return strcmp(port.netdev, "lo") != 0 ||
	       memcmp(port.gids[0].bytes + 12, "\x7f\0\0\1", 4) != 0;
}

/* Every host joins before any fault is added, so that none misses it. */
static int prepare_hub(struct vb_hub_client *client, const struct vb_config *config, void *argument)
{
	struct order *order = argument;
	struct vb_fabric_file file;
	int err = vb_fabric_file_fetch(&file, client, VB_FAULTS_PROVIDE);

	order->any_wire |= sends_packets(client, config);
	if (!err)
		vb_fabric_file_close(&file);
	return err == -ENOENT ? 0 : err;
}

static int visit_hub(struct vb_hub_client *client, const struct vb_config *config VB_UNUSED,
		     void *order)
{
	struct vb_call refresh = { .type = VB_FAULTS_REFRESH };
	struct vb_fabric_file file;
	int err = vb_fabric_file_fetch(&file, client, VB_FAULTS_FETCH);

	if (err)
		return err == -ENOENT ? 0 : vb_fail(-err, "cannot reach a hub's fabric");
	carry_out(order, &file);
	vb_hub_client_call(client, &refresh);
	return 0;
}

static int act_through_hubs(struct order *order)
{
	bool adds = order->action == INJECT || order->action == APPLY;

	if ((adds && vb_hub_client_visit_all(order->dir, prepare_hub, order) < 0) ||
	    vb_hub_client_visit_all(order->dir, visit_hub, order) < 0)
		return 1;
	if (order->done_count == 0 && adds) {
		vb_warn("no program is using Verbena in %s; start one, or name its --dir or "
			"--faults",
			order->dir);
		return 1;
	}
	if (order->done_count == 0 && order->action == SHOW && !order->json)
		printf("No faults are in force in %s.\n", order->dir);
	if (!order->status && order->breaks_links && !order->any_wire)
		vb_warn("no program here sends RoCE packets, so none will meet this fault; "
			"run them with --wire");
	return order->status;
}

static int act_on_file(struct order *order)
{
	struct vb_fabric_file file;
	char key[PATH_MAX];
	int err;

	if (!realpath(order->file, key))
		return vb_log_failure(errno, "cannot find %s", order->file) != 0;
	err = vb_fabric_file_find(&file, key);
	if (err == -ENOENT)
		vb_warn("no program of yours is running with --faults %s", order->file);
	else if (err)
		vb_log_failure(-err, "cannot reach the fabric of %s", order->file);
	else
		carry_out(order, &file);
	return err ? 1 : order->status;
}

/* Targets elsewhere find the change by themselves, a moment later. */
static int act(struct order *order)
{
	static struct vb_config config;
	vb_time began = vb_now();
	int status;

	if (vb_config_load(&config))
		return VB_EXIT_USAGE;
	order->dir = config.dir;
	status = order->file ? act_on_file(order) : act_through_hubs(order);
	if (status || !(order->breaks_disks || order->action == CLEAR))
		return status;
	if (!vb_nvme_targets_refresh(config.dir, began) && order->breaks_disks && !order->file)
		vb_warn("no 'verbena nvme serve' is running in %s, so none meets this fault yet",
			config.dir);
	return 0;
}

static int check_file(struct order *order)
{
	static struct vb_fault_file file;
	static struct vb_fabric_shared shared;
	static struct vb_fabric fabric;

	vb_plan_init(&file.plan);
	if (vb_fault_file_load(&file, order->words[0].value)) {
		vb_warn("%s", file.problem);
		return 1;
	}
	vb_fabric_format(&shared, &file.plan);
	vb_fabric_init(&fabric, &shared);
	report(order, &fabric, order->words[0].value);
	return 0;
}

/* A mistake in the words is named first, whether or not any program runs. */
static int check_words(const struct order *order)
{
	static struct vb_plan largest = { .leaves = VB_MAX_LEAVES, .spines = VB_MAX_SPINES };
	struct vb_fault fault;
	int status;

	if (order->action != INJECT)
		return 0;
	status = parse_fault(&fault, order, &largest);
	return status ? status : vb_power_prepare(&fault);
}

static int run_fault(int argc, char **argv)
{
	struct order order = { 0 };
	json_object *document;
	int status = parse_order(&order, argc, argv);

	if (!status && order.action == INJECT && strcmp(order.words[0].key, "crash") == 0)
		return vb_power_crash(order.words, order.word_count);
	if (!status)
		status = order.action == CLEAR && !order.file ? vb_power_clear()
							      : check_words(&order);
	if (status)
		return status;
	document = json_object_new_object();
	vb_json_uint(document, "version", 1);
	order.fabrics = vb_json_array(document, "fabrics");
	if (order.action == CHECK)
		status = check_file(&order);
	else
		status = act(&order);
	if (!status && order.json)
		return vb_json_print(document);
	json_object_put(document);
	return status;
}

VB_COMMAND("fault", run_fault, "break the fabric under running programs, or show its state")
