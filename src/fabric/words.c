#include "fabric/words.h"

#include "util/host_name.h"
#include "util/units.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#define KIND(name) (1u << VB_FAULT_##name)
#define IMPAIRMENTS ((1u << VB_IMPAIRMENTS) - 1)
#define LINK_KINDS ((KIND(RESTORE) << 1) - 1)
#define PROCESS_KINDS (KIND(QP_ERROR) | KIND(FATAL) | KIND(FAIL))
#define DEVICE_KINDS (KIND(PORT_DOWN) | KIND(PORT_UP) | PROCESS_KINDS)
#define RESET_KINDS (KIND(DISK_RESET) | KIND(POWER_CUT))
#define DISK_KINDS (KIND(DISK_ERROR) | KIND(DISK_DELAY) | KIND(DISK_HANG) | RESET_KINDS)
#define COUNTING_KINDS (KIND(DROP) | KIND(FAIL) | DISK_KINDS)
#define ALL_KINDS (LINK_KINDS | DEVICE_KINDS | DISK_KINDS)
#define LASTING_KINDS (ALL_KINDS & ~(KIND(RESTORE) | KIND(PORT_UP) | KIND(QP_ERROR) | KIND(FATAL)))

#define SHORTEST_PERIOD (100 * VB_US)

static const char *const class_names[VB_CLASS_COUNT + 1] = {
	"any",	  "send",    "write",	"read", "read-response", "atomic", "atomic-ack", "ack",
	"nak",	  "rnr-nak", "cnp",	"cm",	"cm-req",	 "cm-mra", "cm-rej",	 "cm-rep",
	"cm-rtu", "cm-dreq", "cm-drep", NULL,
};

static const char *const direction_names[] = { "both", "up", "down", NULL };

static const char *const command_names[] = { "any",	     "read",	   "write", "flush",
					     "write-zeroes", "deallocate", NULL };

/* The verbs that ask whether they must fail. */
static const char *const verbs[] = { "ibv_alloc_pd",
				     "ibv_dealloc_pd",
				     "ibv_import_pd",
				     "ibv_alloc_parent_domain",
				     "ibv_alloc_td",
				     "ibv_dealloc_td",
				     "ibv_reg_mr",
				     "ibv_rereg_mr",
				     "ibv_dereg_mr",
				     "ibv_import_mr",
				     "ibv_advise_mr",
				     "ibv_alloc_mw",
				     "ibv_dealloc_mw",
				     "ibv_alloc_dm",
				     "ibv_free_dm",
				     "ibv_import_dm",
				     "ibv_create_comp_channel",
				     "ibv_destroy_comp_channel",
				     "ibv_create_cq",
				     "ibv_resize_cq",
				     "ibv_destroy_cq",
				     "ibv_poll_cq",
				     "ibv_req_notify_cq",
				     "ibv_get_cq_event",
				     "ibv_create_qp",
				     "ibv_open_qp",
				     "ibv_modify_qp",
				     "ibv_query_qp",
				     "ibv_destroy_qp",
				     "ibv_post_send",
				     "ibv_post_recv",
				     "ibv_create_srq",
				     "ibv_modify_srq",
				     "ibv_query_srq",
				     "ibv_destroy_srq",
				     "ibv_post_srq_recv",
				     "ibv_create_ah",
				     "ibv_destroy_ah",
				     "ibv_attach_mcast",
				     "ibv_detach_mcast",
				     "ibv_open_xrcd",
				     "ibv_close_xrcd",
				     "ibv_query_device",
				     "ibv_query_port",
				     "ibv_query_gid",
				     "ibv_query_gid_table",
				     "ibv_query_pkey",
				     "ibv_get_pkey_index",
				     "ibv_get_async_event" };

struct parser {
	struct vb_fault *fault;
	const struct vb_plan *plan;
	struct vb_complaint *complaint;
};

static bool read_link(struct parser *parser, const char *text)
{
	struct vb_target *target = &parser->fault->target;
	uint8_t direction = target->direction;

	if (!vb_read_target(text, parser->plan, target, parser->complaint))
		return false;
	if (target->direction == VB_BOTH_WAYS)
		target->direction = direction;
	return true;
}

static bool read_direction(struct parser *parser, const char *text)
{
	unsigned direction;
	bool ok = vb_read_choice(text, direction_names, &direction, parser->complaint);

	parser->fault->target.direction = (uint8_t)direction;
	return ok;
}

static bool read_host(struct parser *parser, const char *text)
{
	parser->fault->target.scope = VB_SCOPE_HOST;
	return vb_read_address(text, &parser->fault->target.host, parser->complaint);
}

static bool read_chance(struct parser *parser, const char *text)
{
	return vb_read_chance(text, &parser->fault->chance, parser->complaint);
}

static bool read_delay(struct parser *parser, const char *text)
{
	return vb_read_duration(text, &parser->fault->delay, parser->complaint);
}

static bool read_at(struct parser *parser, const char *text)
{
	return vb_read_duration(text, &parser->fault->at, parser->complaint);
}

static bool read_at_least(struct parser *parser, const char *text, vb_time least, vb_time *duration)
{
	if (!vb_read_duration(text, duration, parser->complaint))
		return false;
	return *duration >= least || vb_complain(parser->complaint, "'%.40s' is less than %s", text,
						 vb_format_duration(least).text);
}

static bool read_for(struct parser *parser, const char *text)
{
	return read_at_least(parser, text, 1, &parser->fault->duration);
}

static bool read_every(struct parser *parser, const char *text)
{
	return read_at_least(parser, text, SHORTEST_PERIOD, &parser->fault->period);
}

static bool read_down(struct parser *parser, const char *text)
{
	return read_at_least(parser, text, 1, &parser->fault->down);
}

static bool read_up(struct parser *parser, const char *text)
{
	return read_at_least(parser, text, 1, &parser->fault->up);
}

static bool read_rate(struct parser *parser, const char *text)
{
	return vb_read_rate(text, &parser->fault->rate, parser->complaint);
}

static bool read_buffer(struct parser *parser, const char *text)
{
	return vb_read_size(text, &parser->fault->buffer, parser->complaint);
}

static bool read_ecn(struct parser *parser, const char *text)
{
	parser->fault->ecn_threshold = UINT64_MAX;
	return vb_same_name(text, "off") || vb_same_name(text, "false") ||
	       vb_read_size(text, &parser->fault->ecn_threshold, parser->complaint);
}

static bool read_class(struct parser *parser, const char *text)
{
	unsigned packet_class;
	bool ok = vb_read_choice(text, class_names, &packet_class, parser->complaint);

	parser->fault->packet_class = (uint8_t)packet_class;
	return ok;
}

static bool read_nth(struct parser *parser, const char *text)
{
	return vb_read_number(text, 1, UINT32_MAX, &parser->fault->nth, parser->complaint);
}

static bool read_length(struct parser *parser, const char *text)
{
	return vb_read_number(text, 1, UINT32_MAX, &parser->fault->count, parser->complaint);
}

static bool read_count(struct parser *parser, const char *text)
{
	parser->fault->count = UINT64_MAX;
	return vb_same_name(text, "all") || read_length(parser, text);
}

static bool read_port(struct parser *parser, const char *text)
{
	static const char *const states[] = { "down", "up", NULL };
	unsigned up;
	bool ok = vb_read_choice(text, states, &up, parser->complaint);

	parser->fault->kind = up ? VB_FAULT_PORT_UP : VB_FAULT_PORT_DOWN;
	return ok;
}

static bool read_qpn(struct parser *parser, const char *text)
{
	uint64_t qpn = 0;

	if (!vb_same_name(text, "all") &&
	    !vb_read_number(text, 2, 0xffffff, &qpn, parser->complaint))
		return vb_complain(parser->complaint, "'%.40s' is neither 'all' nor a QP number",
				   text);
	parser->fault->qpn = (uint32_t)qpn;
	return true;
}

static bool read_all(struct parser *parser, const char *text)
{
	return !*text || vb_same_name(text, "all") || vb_same_name(text, "true") ||
	       vb_same_name(text, "yes") ||
	       vb_complain(parser->complaint,
			   "'%.40s' is not 'all' (choose victims with details such as host or pid)",
			   text);
}

static bool read_verb(struct parser *parser, const char *text)
{
	for (size_t i = 0; i < VB_LEN(verbs); i++) {
		if (vb_same_name(text, verbs[i]) || vb_same_name(text, verbs[i] + strlen("ibv_"))) {
			snprintf(parser->fault->verb, sizeof(parser->fault->verb), "%s", verbs[i]);
			return true;
		}
	}
	return vb_complain(parser->complaint,
			   "'%.40s' is not a verb that can be made to fail, such as ibv_reg_mr, "
			   "ibv_create_qp or ibv_post_send",
			   text);
}

static bool read_errno(struct parser *parser, const char *text)
{
	return vb_read_errno(text, &parser->fault->error, parser->complaint);
}

static bool read_nic(struct parser *parser, const char *text)
{
	char *name = parser->fault->nic;
	size_t length = (size_t)snprintf(name, sizeof(parser->fault->nic), "%s", text);

	return (length && length < sizeof(parser->fault->nic)) ||
	       vb_complain(parser->complaint, "'%.40s' is no name of a device, like verbena1",
			   text);
}

/* The kernel keeps only the start of a program's name. */
static bool read_program(struct parser *parser, const char *text)
{
	const char *slash = strrchr(text, '/');

	snprintf(parser->fault->program, sizeof(parser->fault->program), "%s",
		 slash ? slash + 1 : text);
	return *parser->fault->program || vb_complain(parser->complaint, "a name is missing");
}

static bool read_pid(struct parser *parser, const char *text)
{
	uint64_t pid = 0;
	bool ok = vb_read_number(text, 1, INT32_MAX, &pid, parser->complaint);

	parser->fault->pid = (uint32_t)pid;
	return ok;
}

static bool read_disk_status(struct parser *parser, const char *text)
{
	return vb_read_disk_status(text, &parser->fault->disk.status, parser->complaint);
}

static bool read_command(struct parser *parser, const char *text)
{
	unsigned command = VB_DISK_ANY;
	bool ok = vb_same_name(text, "all") ||
		  vb_read_choice(text, command_names, &command, parser->complaint);

	parser->fault->disk.command = (uint8_t)command;
	return ok;
}

static bool read_hang(struct parser *parser, const char *text)
{
	return !*text || read_command(parser, text);
}

static bool read_blocks(struct parser *parser, const char *text)
{
	return vb_read_blocks(text, &parser->fault->disk, parser->complaint);
}

static bool read_namespace(struct parser *parser, const char *text)
{
	uint64_t nsid = 0;
	bool ok = vb_read_number(text, 1, UINT32_MAX - 1, &nsid, parser->complaint);

	parser->fault->disk.nsid = (uint32_t)nsid;
	return ok;
}

struct key {
	const char *name;
	unsigned kinds; /* that it names, or that it is a detail of */
	bool (*read)(struct parser *parser, const char *text);
};

static const struct key actions[] = {
	{ "cut", KIND(CUT), read_link },
	{ "restore", KIND(RESTORE), read_link },
	{ "flap", KIND(FLAP), read_link },
	{ "loss", KIND(LOSS), read_chance },
	{ "burst-loss", KIND(BURST_LOSS), read_chance },
	{ "delay", KIND(DELAY), read_delay },
	{ "jitter", KIND(JITTER), read_delay },
	{ "reorder", KIND(REORDER), read_chance },
	{ "duplicate", KIND(DUPLICATE), read_chance },
	{ "corrupt", KIND(CORRUPT), read_chance },
	{ "rate", KIND(RATE), read_rate },
	{ "drop", KIND(DROP), read_class },
	{ "port", KIND(PORT_DOWN) | KIND(PORT_UP), read_port },
	{ "qp-error", KIND(QP_ERROR), read_qpn },
	{ "fatal", KIND(FATAL), read_all },
	{ "fail", KIND(FAIL), read_verb },
	{ "disk-error", KIND(DISK_ERROR), read_disk_status },
	{ "disk-delay", KIND(DISK_DELAY), read_delay },
	{ "disk-hang", KIND(DISK_HANG), read_hang },
	{ "disk-reset", KIND(DISK_RESET), read_all },
	{ "power-cut", KIND(POWER_CUT), read_all },
};

static const struct key details[] = {
	{ "at", ALL_KINDS, read_at },
	{ "for", LASTING_KINDS, read_for },
	{ "every", ALL_KINDS & ~KIND(FATAL), read_every },
	{ "nic", DEVICE_KINDS, read_nic },
	{ "link", IMPAIRMENTS | KIND(DROP), read_link },
	{ "direction", LINK_KINDS, read_direction },
	{ "down", KIND(FLAP), read_down },
	{ "up", KIND(FLAP), read_up },
	{ "length", KIND(BURST_LOSS), read_length },
	{ "by", KIND(REORDER), read_delay },
	{ "buffer", KIND(RATE), read_buffer },
	{ "ecn", KIND(RATE), read_ecn },
	{ "nth", COUNTING_KINDS, read_nth },
	{ "count", COUNTING_KINDS, read_count },
	{ "errno", KIND(FAIL), read_errno },
	{ "host", DEVICE_KINDS | DISK_KINDS, read_host },
	{ "program", PROCESS_KINDS, read_program },
	{ "pid", PROCESS_KINDS | DISK_KINDS, read_pid },
	{ "command", DISK_KINDS, read_command },
	{ "blocks", DISK_KINDS, read_blocks },
	{ "namespace", DISK_KINDS, read_namespace },
};

static const struct key *find_key(const struct key *keys, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (vb_same_name(name, keys[i].name))
			return &keys[i];
	}
	return NULL;
}

bool vb_is_fault_name(const char *key)
{
	return find_key(actions, VB_LEN(actions), key);
}

const char *vb_fault_name(const struct vb_fault *fault)
{
	size_t i = 0;

	while (i < VB_LEN(actions) - 1 && !(actions[i].kinds & 1u << fault->kind))
		i++;
	return actions[i].name;
}

static bool read_word(struct parser *parser, const struct key *key, const char *value)
{
	struct vb_complaint cause;

	if (key->read(parser, value))
		return true;
	cause = *parser->complaint;
	if (!*value)
		return vb_complain(parser->complaint, "'%s' needs a value", key->name);
	return vb_complain(parser->complaint, "%s: %.300s", key->name, cause.text);
}

static bool complain_of_no_action(const struct vb_word *words, size_t count, size_t *culprit,
				  struct vb_complaint *complaint)
{
	vb_complain(complaint, "the event names no fault; the faults are:");
	*culprit = 0;
	for (size_t i = count; i-- > 0;) {
		if (find_key(details, VB_LEN(details), words[i].key))
			continue;
		*culprit = i;
		vb_complain(complaint, "unknown fault '%.40s'; the faults are:", words[i].key);
	}
	for (size_t i = 0; i < VB_LEN(actions); i++)
		vb_complaint_offer(complaint, actions[i].name);
	return false;
}

static bool read_action(struct parser *parser, const struct vb_word *words, size_t count,
			size_t *index)
{
	const struct key *action = NULL;
	size_t found = 0;

	for (*index = 0; *index < count; ++*index) {
		const struct key *key = find_key(actions, VB_LEN(actions), words[*index].key);

		if (key && action)
			return vb_complain(parser->complaint,
					   "'%s' and '%s' are two faults: give each an event of "
					   "its own",
					   action->name, key->name);
		if (key) {
			action = key;
			found = *index;
		}
	}
	if (!action)
		return complain_of_no_action(words, count, index, parser->complaint);
	*index = found;
	parser->fault->kind = (uint8_t)__builtin_ctz(action->kinds);
	return read_word(parser, action, words[found].value);
}

static bool read_detail(struct parser *parser, const struct vb_word *word, unsigned *seen)
{
	const struct key *key = find_key(details, VB_LEN(details), word->key);
	unsigned kind = 1u << parser->fault->kind;

	if (!key || !(key->kinds & kind)) {
		vb_complain(parser->complaint,
			    "unknown key '%.40s' for '%s', which takes:", word->key,
			    vb_fault_name(parser->fault));
		for (size_t i = 0; i < VB_LEN(details); i++) {
			if (details[i].kinds & kind)
				vb_complaint_offer(parser->complaint, details[i].name);
		}
		return false;
	}
	if (*seen & 1u << (key - details))
		return vb_complain(parser->complaint, "'%s' is given twice", key->name);
	*seen |= 1u << (key - details);
	return read_word(parser, key, word->value);
}

static void set_defaults(struct vb_fault *fault)
{
	fault->nth = 1;
	fault->count = fault->kind == VB_FAULT_BURST_LOSS ? 10 : 1;
	fault->down = fault->up = 100 * VB_MS;
	fault->buffer = 1 << 20;
	fault->ecn_threshold = 64 << 10;
	fault->error = ENOMEM;
	if (fault->kind == VB_FAULT_REORDER)
		fault->delay = 200 * VB_US;
}

static bool was_given(unsigned seen, const char *name)
{
	return seen & 1u << (find_key(details, VB_LEN(details), name) - details);
}

/* A bad block stays bad and a slow disk slow, unless the event counts commands. */
static bool settle_disk_fault(struct vb_fault *fault, unsigned seen, struct vb_complaint *complaint)
{
	bool counts = was_given(seen, "nth") || was_given(seen, "count");
	struct vb_disk_fault *disk = &fault->disk;

	if (disk->has_blocks && disk->command == VB_DISK_FLUSH)
		return vb_complain(complaint, "a flush has no blocks");
	if (!(1u << fault->kind & RESET_KINDS)) {
		if (!counts && (disk->has_blocks || fault->kind == VB_FAULT_DISK_DELAY))
			fault->count = UINT64_MAX;
		return true;
	}
	disk->timed = !counts && !disk->has_blocks && !was_given(seen, "command");
	if (disk->timed && (fault->duration || disk->nsid))
		return vb_complain(
			complaint,
			"'%s' takes an instant and strikes every namespace; '%s' only chooses "
			"the commands that 'nth', 'command' or 'blocks' waits for",
			vb_fault_name(fault), disk->nsid ? "namespace" : "for");
	return true;
}

bool vb_fault_parse(struct vb_fault *fault, const struct vb_plan *plan, const struct vb_word *words,
		    size_t count, size_t *culprit, struct vb_complaint *complaint)
{
	struct parser parser = { fault, plan, complaint };
	unsigned seen = 0;
	size_t action;

	memset(fault, 0, sizeof(*fault));
	if (!read_action(&parser, words, count, culprit))
		return false;
	action = *culprit;
	set_defaults(fault);
	for (*culprit = 0; *culprit < count; ++*culprit) {
		if (*culprit != action && !read_detail(&parser, &words[*culprit], &seen))
			return false;
	}
	*culprit = action;
	if (fault->period && fault->duration >= fault->period)
		return vb_complain(complaint, "'for' must be shorter than 'every'");
	return !vb_fault_is_of_disk(fault) || settle_disk_fault(fault, seen, complaint);
}

VB_PRINTF(2, 3) static void append(struct vb_fault_text *out, const char *format, ...)
{
	size_t used = strlen(out->text);
	va_list args;

	va_start(args, format);
	vsnprintf(out->text + used, sizeof(out->text) - used, format, args);
	va_end(args);
}

struct vb_fault_text vb_target_format(const struct vb_target *target)
{
	struct vb_fault_text out = { "" };
	bool leaf = target->leaf != VB_ANY_SWITCH, spine = target->spine != VB_ANY_SWITCH;

	if (target->scope == VB_SCOPE_HOST)
		append(&out, "%s", vb_host_format(&target->host).text);
	else if (target->scope == VB_SCOPE_ALL)
		append(&out, "all");
	else if (leaf && spine)
		append(&out, "leaf%d-spine%d", target->leaf, target->spine);
	else if (leaf)
		append(&out, "leaf%d", target->leaf);
	else if (spine)
		append(&out, "spine%d", target->spine);
	else
		append(&out, "spines");
	return out;
}

static void format_disk_fault(struct vb_fault_text *out, const struct vb_fault *fault)
{
	const struct vb_disk_fault *disk = &fault->disk;

	if (fault->kind == VB_FAULT_DISK_DELAY)
		append(out, " %s", vb_format_duration(fault->delay).text);
	else if (fault->kind == VB_FAULT_DISK_ERROR && vb_disk_status_name(disk->status))
		append(out, " %s", vb_disk_status_name(disk->status));
	else if (fault->kind == VB_FAULT_DISK_ERROR)
		append(out, " 0x%x", disk->status);
	else
		append(out, " all");
	if (disk->command)
		append(out, ", command %s", command_names[disk->command]);
	if (disk->nsid)
		append(out, ", namespace %u", disk->nsid);
	if (disk->has_blocks)
		append(out, ", blocks %llu-%llu", (unsigned long long)disk->first_block,
		       (unsigned long long)disk->last_block);
}

static void format_value(struct vb_fault_text *out, const struct vb_fault *fault)
{
	unsigned kind = 1u << fault->kind;

	if (kind & DISK_KINDS)
		format_disk_fault(out, fault);
	else if (kind & (KIND(CUT) | KIND(FLAP) | KIND(RESTORE)))
		append(out, " %s", vb_target_format(&fault->target).text);
	else if (kind & (KIND(DELAY) | KIND(JITTER)))
		append(out, " %s", vb_format_duration(fault->delay).text);
	else if (kind & KIND(RATE))
		append(out, " %g Mbit/s", fault->rate / 1e6);
	else if (kind & IMPAIRMENTS)
		append(out, " %g%%", fault->chance * 100);
	else if (kind & KIND(DROP))
		append(out, " %s", class_names[fault->packet_class]);
	else if (kind & KIND(FAIL))
		append(out, " %s", fault->verb);
	else if (!(kind & PROCESS_KINDS))
		append(out, kind & KIND(PORT_UP) ? " up" : " down");
	else if (fault->qpn)
		append(out, " 0x%06x", fault->qpn);
	else
		append(out, " all");
}

static void format_amounts(struct vb_fault_text *out, const struct vb_fault *fault)
{
	unsigned kind = 1u << fault->kind;

	if (kind & KIND(FLAP))
		append(out, ", down %s, up %s", vb_format_duration(fault->down).text,
		       vb_format_duration(fault->up).text);
	if (kind & KIND(BURST_LOSS))
		append(out, ", length %llu", (unsigned long long)fault->count);
	if (kind & KIND(REORDER))
		append(out, ", by %s", vb_format_duration(fault->delay).text);
	if (kind & KIND(RATE)) {
		append(out, ", buffer %g KiB", (double)fault->buffer / 1024);
		if (fault->ecn_threshold != UINT64_MAX)
			append(out, ", ecn %g KiB", (double)fault->ecn_threshold / 1024);
	}
	if (kind & COUNTING_KINDS && !fault->disk.timed) {
		append(out, ", nth %llu", (unsigned long long)fault->nth);
		if (fault->count == UINT64_MAX)
			append(out, ", count all");
		else if (fault->count > 1)
			append(out, ", count %llu", (unsigned long long)fault->count);
	}
	if (kind & KIND(FAIL) && vb_errno_name(fault->error))
		append(out, ", errno %s", vb_errno_name(fault->error));
	else if (kind & KIND(FAIL))
		append(out, ", errno %d", fault->error);
}

struct vb_fault_text vb_fault_format(const struct vb_fault *fault)
{
	struct vb_fault_text out = { "" };
	unsigned kind = 1u << fault->kind;

	append(&out, "%s", vb_fault_name(fault));
	format_value(&out, fault);
	format_amounts(&out, fault);
	if (fault->target.scope != VB_SCOPE_ALL &&
	    kind & (IMPAIRMENTS | KIND(DROP) | DEVICE_KINDS | DISK_KINDS))
		append(&out, ", %s %s", kind & LINK_KINDS ? "link" : "host",
		       vb_target_format(&fault->target).text);
	if (fault->target.direction != VB_BOTH_WAYS)
		append(&out, ", direction %s", direction_names[fault->target.direction]);
	if (*fault->nic)
		append(&out, ", nic %s", fault->nic);
	if (*fault->program)
		append(&out, ", program %s", fault->program);
	if (fault->pid)
		append(&out, ", pid %u", fault->pid);
	if (fault->duration)
		append(&out, ", for %s", vb_format_duration(fault->duration).text);
	if (fault->period)
		append(&out, ", every %s", vb_format_duration(fault->period).text);
	return out;
}
