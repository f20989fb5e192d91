#include "hub/server/faults/file.h"

#include "fabric/words.h"
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <yaml.h>

#define MOST_WORDS 16

struct reader {
	yaml_document_t document;
	struct vb_plan *plan;
	size_t *line;
	struct vb_complaint *complaint;
};

/* A key of a mapping. Its value is a scalar, which `text` reads, or else `node` reads it. */
struct field {
	const char *name;
	bool (*text)(struct reader *reader, const char *text);
	bool (*node)(struct reader *reader, yaml_node_t *node);
};

/* Whatever goes wrong next is blamed on this node's line. */
static yaml_node_t *visit(struct reader *reader, int index)
{
	yaml_node_t *node = yaml_document_get_node(&reader->document, index);

	*reader->line = node->start_mark.line + 1;
	return node;
}

/* NULL, with a complaint, unless the node is a scalar. */
static const char *scalar(struct reader *reader, int index, const char *what)
{
	yaml_node_t *node = visit(reader, index);

	if (node->type == YAML_SCALAR_NODE &&
	    strlen((char *)node->data.scalar.value) == node->data.scalar.length)
		return (char *)node->data.scalar.value;
	vb_complain(reader->complaint, "%.40s must be a single value", what);
	return NULL;
}

static bool is_null(const yaml_node_t *node)
{
	const char *text = (char *)node->data.scalar.value;

	return node->type == YAML_SCALAR_NODE &&
	       (!*text || strcmp(text, "~") == 0 || vb_same_name(text, "null"));
}

static bool expect_mapping(struct reader *reader, const yaml_node_t *node, const char *what)
{
	if (node->type == YAML_MAPPING_NODE)
		return true;
	return vb_complain(reader->complaint,
			   "%s must be 'key: value' pairs, with a space after each colon", what);
}

static size_t pair_count(const yaml_node_t *mapping)
{
	return (size_t)(mapping->data.mapping.pairs.top - mapping->data.mapping.pairs.start);
}

static bool read_field(struct reader *reader, const struct field *field, int index)
{
	const char *text;
	struct vb_complaint cause;

	if (field->node)
		return is_null(visit(reader, index)) || field->node(reader, visit(reader, index));
	text = scalar(reader, index, field->name);
	if (!text || field->text(reader, text))
		return text;
	cause = *reader->complaint;
	return vb_complain(reader->complaint, "%s: %.300s", field->name, cause.text);
}

static bool refuse_key(struct reader *reader, const char *key, const struct field *fields,
		       size_t count)
{
	if (vb_is_fault_name(key))
		return vb_complain(reader->complaint, "'%.40s' belongs in the list under 'events:'",
				   key);
	vb_complain(reader->complaint, "unknown key '%.40s'; the keys here are:", key);
	for (size_t i = 0; i < count; i++)
		vb_complaint_offer(reader->complaint, fields[i].name);
	return false;
}

/* Reads the values in the order of `fields`, as later ones depend on earlier. */
static bool read_fields(struct reader *reader, const yaml_node_t *mapping,
			const struct field *fields, size_t count)
{
	int values[MOST_WORDS] = { 0 };

	for (size_t i = 0; i < pair_count(mapping); i++) {
		const yaml_node_pair_t *pair = &mapping->data.mapping.pairs.start[i];
		const char *key = scalar(reader, pair->key, "a key");
		size_t field = 0;

		if (!key)
			return false;
		while (field < count && !vb_same_name(key, fields[field].name))
			field++;
		if (field == count)
			return refuse_key(reader, key, fields, count);
		if (values[field])
			return vb_complain(reader->complaint, "'%s' is given twice",
					   fields[field].name);
		values[field] = pair->value;
	}
	for (size_t field = 0; field < count; field++) {
		if (values[field] && !read_field(reader, &fields[field], values[field]))
			return false;
	}
	return true;
}

static bool read_version(struct reader *reader, const char *text)
{
	uint64_t version;

	return vb_read_number(text, VB_FAULT_FILE_VERSION, VB_FAULT_FILE_VERSION, &version,
			      reader->complaint) ||
	       vb_complain(reader->complaint, "this Verbena reads version %d, and not '%.40s'",
			   VB_FAULT_FILE_VERSION, text);
}

static bool read_seed(struct reader *reader, const char *text)
{
	return vb_read_number(text, 0, UINT64_MAX, &reader->plan->seed, reader->complaint);
}

static bool read_start(struct reader *reader, const char *text)
{
	static const char *const names[] = { "first-program", "first-packet", NULL };
	unsigned choice;
	bool ok = vb_read_choice(text, names, &choice, reader->complaint);

	reader->plan->starts_with_traffic = choice == 1;
	return ok;
}

static bool read_inbound(struct reader *reader, const char *text)
{
	static const char *const names[] = { "on", "off", "true", "false", "yes", "no", NULL };
	unsigned choice;
	bool ok = vb_read_choice(text, names, &choice, reader->complaint);

	reader->plan->spares_inbound = choice & 1;
	return ok;
}

static bool read_switch_count(struct reader *reader, const char *text, uint32_t most,
			      uint32_t *count)
{
	uint64_t number;

	if (!vb_read_number(text, 1, most, &number, reader->complaint))
		return false;
	*count = (uint32_t)number;
	return true;
}

static bool read_leaves(struct reader *reader, const char *text)
{
	return read_switch_count(reader, text, VB_MAX_LEAVES, &reader->plan->leaves);
}

static bool read_spines(struct reader *reader, const char *text)
{
	return read_switch_count(reader, text, VB_MAX_SPINES, &reader->plan->spines);
}

static bool read_reroute(struct reader *reader, const char *text)
{
	reader->plan->reroute = VB_NEVER;
	return vb_same_name(text, "never") ||
	       vb_read_duration(text, &reader->plan->reroute, reader->complaint);
}

static bool read_placement(struct reader *reader, const yaml_node_pair_t *pair)
{
	struct vb_plan *plan = reader->plan;
	struct vb_placement placement;
	const char *text = scalar(reader, pair->key, "a host's address");

	if (!text || !vb_read_address(text, &placement.host, reader->complaint))
		return false;
	if (vb_plan_placement(plan, &placement.host))
		return vb_complain(reader->complaint, "host %s is given twice", text);
	if (plan->placed_count == VB_MAX_PLACED)
		return vb_complain(reader->complaint, "more than %d hosts", VB_MAX_PLACED);
	text = scalar(reader, pair->value, "a host's leaf");
	if (!text || !vb_read_leaf(text, plan, &placement.leaf, reader->complaint))
		return false;
	plan->placed[plan->placed_count++] = placement;
	return true;
}

static bool read_hosts(struct reader *reader, yaml_node_t *node)
{
	if (node->type != YAML_MAPPING_NODE)
		return vb_complain(reader->complaint,
				   "hosts must be pairs such as '10.0.0.1: leaf0'");
	for (size_t i = 0; i < pair_count(node); i++) {
		if (!read_placement(reader, &node->data.mapping.pairs.start[i]))
			return false;
	}
	return true;
}

static bool read_topology(struct reader *reader, yaml_node_t *node)
{
	static const struct field fields[] = {
		{ "leaves", read_leaves, NULL },
		{ "spines", read_spines, NULL },
		{ "reroute", read_reroute, NULL },
		{ "hosts", NULL, read_hosts },
	};

	return expect_mapping(reader, node, "topology") &&
	       read_fields(reader, node, fields, VB_LEN(fields));
}

static bool read_event(struct reader *reader, const yaml_node_t *node)
{
	const yaml_node_pair_t *pairs = node->data.mapping.pairs.start;
	struct vb_word words[MOST_WORDS];
	struct vb_fault fault;
	size_t count, culprit;

	if (!expect_mapping(reader, node, "an event"))
		return false;
	count = pair_count(node);
	if (count > MOST_WORDS)
		return vb_complain(reader->complaint, "an event has more than %d keys", MOST_WORDS);
	for (size_t i = 0; i < count; i++) {
		words[i].key = scalar(reader, pairs[i].key, "a key");
		words[i].value = words[i].key ? scalar(reader, pairs[i].value, words[i].key) : NULL;
		if (!words[i].value)
			return false;
	}
	if (!vb_fault_parse(&fault, reader->plan, words, count, &culprit, reader->complaint)) {
		if (culprit < count)
			visit(reader, pairs[culprit].key);
		return false;
	}
	if (reader->plan->fault_count >= VB_FAULT_FILE_EVENTS)
		return vb_complain(reader->complaint, "more than %d events", VB_FAULT_FILE_EVENTS);
	return vb_plan_add(reader->plan, &fault);
}

static bool read_events(struct reader *reader, yaml_node_t *node)
{
	if (node->type != YAML_SEQUENCE_NODE)
		return vb_complain(reader->complaint,
				   "events must be a list: begin each event with '- '");
	for (const yaml_node_item_t *item = node->data.sequence.items.start;
	     item < node->data.sequence.items.top; item++) {
		if (!read_event(reader, visit(reader, *item)))
			return false;
	}
	return true;
}

/* A file of a later version is refused as such, and not for its first new key. */
static bool check_version(struct reader *reader, const yaml_node_t *root, const struct field *field)
{
	for (size_t i = 0; i < pair_count(root); i++) {
		const yaml_node_pair_t *pair = &root->data.mapping.pairs.start[i];
		const char *key = scalar(reader, pair->key, "a key");

		if (key && vb_same_name(key, field->name))
			return read_field(reader, field, pair->value);
	}
	return true;
}

static bool read_document(struct reader *reader)
{
	static const struct field fields[] = {
		{ "version", read_version, NULL },   { "seed", read_seed, NULL },
		{ "start", read_start, NULL },	     { "inbound", read_inbound, NULL },
		{ "topology", NULL, read_topology }, { "events", NULL, read_events },
	};
	yaml_node_t *root = yaml_document_get_root_node(&reader->document);

	*reader->line = 1;
	if (!root || is_null(root))
		return vb_complain(reader->complaint,
				   "the file is empty; for a healthy fabric write 'version: 1'");
	return expect_mapping(reader, visit(reader, 1), "the file") &&
	       check_version(reader, root, &fields[0]) &&
	       read_fields(reader, root, fields, VB_LEN(fields));
}

struct source {
	const uint8_t *text;
	size_t length;
};

/* libyaml describes a line that is indented too little or too much in the grammar's terms. */
static const char *indentation_hint(const char *problem)
{
	if (strstr(problem, "expected '-'") || strstr(problem, "expected key") ||
	    strstr(problem, "mapping values are not allowed"))
		return "; check the indentation: keys that belong together begin in one column";
	return "";
}

static bool complain_of_syntax(struct reader *reader, const yaml_parser_t *parser,
			       const struct source *source)
{
	const char *problem = parser->problem ? parser->problem : "out of memory";
	int next = parser->buffer.pointer < parser->buffer.last ? *parser->buffer.pointer : 0;

	if (parser->error == YAML_READER_ERROR) {
		*reader->line = 1;
		for (size_t i = 0; i < VB_MIN(parser->problem_offset, source->length); i++)
			*reader->line += source->text[i] == '\n';
		return vb_complain(reader->complaint, "%s; save the file as UTF-8 text", problem);
	}
	*reader->line = parser->problem_mark.line + 1;
	if (next == '`')
		return vb_complain(reader->complaint,
				   "a Markdown fence (```) is not YAML; remove it");
	if (next == '\t')
		return vb_complain(reader->complaint, "YAML is indented with spaces, not tabs");
	if (!parser->context)
		return vb_complain(reader->complaint, "not YAML: %s%s", problem,
				   indentation_hint(problem));
	return vb_complain(reader->complaint, "not YAML: %s %s from line %zu%s", problem,
			   parser->context, parser->context_mark.line + 1,
			   indentation_hint(problem));
}

struct shape {
	int depth, documents;
};

static bool check_event(struct reader *reader, const yaml_event_t *event, struct shape *shape)
{
	*reader->line = event->start_mark.line + 1;
	if (event->type == YAML_SEQUENCE_END_EVENT || event->type == YAML_MAPPING_END_EVENT)
		shape->depth--;
	if (event->type != YAML_SEQUENCE_START_EVENT && event->type != YAML_MAPPING_START_EVENT)
		return true;
	if (shape->depth == 0 && ++shape->documents > 1)
		return vb_complain(reader->complaint, "a second document; a file holds one fabric");
	return ++shape->depth <= VB_FAULT_FILE_DEPTH ||
	       vb_complain(reader->complaint, "nested more than %d deep", VB_FAULT_FILE_DEPTH);
}

/* Goes through the text as a stream, so that nothing is built from a file that is too deep. */
static bool check_shape(struct reader *reader, yaml_parser_t *parser, const struct source *source)
{
	struct shape shape = { 0 };
	bool ok, done;

	do {
		yaml_event_t event;

		if (!yaml_parser_parse(parser, &event))
			return complain_of_syntax(reader, parser, source);
		ok = check_event(reader, &event, &shape);
		done = event.type == YAML_STREAM_END_EVENT;
		yaml_event_delete(&event);
	} while (ok && !done);
	return ok;
}

static bool load_document(struct reader *reader, yaml_parser_t *parser, const struct source *source)
{
	bool ok;

	if (!yaml_parser_load(parser, &reader->document))
		return complain_of_syntax(reader, parser, source);
	ok = read_document(reader);
	yaml_document_delete(&reader->document);
	return ok;
}

static bool run_pass(struct reader *reader, const struct source *source,
		     bool (*pass)(struct reader *, yaml_parser_t *, const struct source *))
{
	yaml_parser_t parser;
	bool ok;

	if (!yaml_parser_initialize(&parser))
		return vb_complain(reader->complaint, "out of memory");
	yaml_parser_set_input_string(&parser, source->text, source->length);
	ok = pass(reader, &parser, source);
	yaml_parser_delete(&parser);
	return ok;
}

/* Text that is pasted from a web page has no-break spaces, which YAML takes for letters. */
static size_t copy_with_plain_spaces(uint8_t *to, const uint8_t *from, size_t length)
{
	bool utf16 = length > 0 && from[0] >= 0xfe;
	size_t used = 0;

	for (size_t i = 0; i < length; i++) {
		bool no_break = !utf16 && from[i] == 0xc2 && i + 1 < length && from[i + 1] == 0xa0;

		to[used++] = no_break ? ' ' : from[i];
		i += no_break;
	}
	return used;
}

bool vb_fault_file_parse(struct vb_plan *plan, const uint8_t *text, size_t length, size_t *line,
			 struct vb_complaint *complaint)
{
	struct reader reader = { .plan = plan, .line = line, .complaint = complaint };
	struct source source;
	uint8_t *copy;
	bool ok;

	*line = 0;
	if (length > VB_FAULT_FILE_BYTES)
		return vb_complain(complaint, "a fault file may have at most %d KiB",
				   VB_FAULT_FILE_BYTES >> 10);
	copy = malloc(length + 1);
	if (!copy)
		return vb_complain(complaint, "out of memory");
	source = (struct source){ copy, copy_with_plain_spaces(copy, text, length) };
	ok = run_pass(&reader, &source, check_shape) && run_pass(&reader, &source, load_document);
	free(copy);
	return ok;
}

/* Returns the length, or a negative errno with a complaint. */
static ssize_t read_text(const char *path, uint8_t *text, size_t room,
			 struct vb_complaint *complaint)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat status;
	ssize_t length = -1;

	if (fd >= 0 && fstat(fd, &status) == 0 && !S_ISREG(status.st_mode)) {
		close(fd);
		vb_complain(complaint, "a fault file must be a regular file");
		return -EINVAL;
	}
	if (fd >= 0)
		length = read(fd, text, room);
	if (length < 0) {
		length = vb_negative_errno(errno);
		vb_complain(complaint, "cannot read the fault file: %s", strerror(errno));
	}
	if (fd >= 0)
		close(fd);
	return length;
}

int vb_fault_file_load(struct vb_fault_file *file, const char *path)
{
	static uint8_t text[VB_FAULT_FILE_BYTES + 1];
	struct vb_complaint complaint;
	ssize_t length = read_text(path, text, sizeof(text), &complaint);
	size_t line = 0;

	if (length >= 0 &&
	    vb_fault_file_parse(&file->plan, text, (size_t)length, &line, &complaint))
		return 0;
	if (line)
		snprintf(file->problem, sizeof(file->problem), "%.300s: line %zu: %s", path, line,
			 complaint.text);
	else
		snprintf(file->problem, sizeof(file->problem), "%.300s: %s", path, complaint.text);
	/* A quoted value may hold line ends and escapes. */
	for (char *c = file->problem; *c; c++)
		*c = (unsigned char)*c < ' ' ? ' ' : *c;
	return length < 0 ? (int)length : -EINVAL;
}

int vb_fault_file_check(const char *path)
{
	static struct vb_fault_file file;
	int err;

	vb_plan_init(&file.plan);
	err = vb_fault_file_load(&file, path);
	if (err)
		vb_warn("%s", file.problem);
	return err;
}
