#include "findings/suppressions.h"

#include "util/log.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LARGEST_FILE (1 << 20)
#define BLANKS " \t\v\f"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct vb_suppression {
	struct vb_suppression *next;
	uint32_t kinds;
	char pattern[];
};

static char *trim(char *text)
{
	size_t length = strlen(text += strspn(text, BLANKS));

	while (length && strchr(BLANKS, text[length - 1]))
		text[--length] = '\0';
	return text;
}

static uint32_t kinds_named(const char *word)
{
	if (strcmp(word, "*") == 0)
		return (UINT32_C(1) << VB_FINDING_KINDS) - 1;
	for (int kind = 0; kind < VB_FINDING_KINDS; kind++)
		if (strcasecmp(word, vb_finding_name(kind)) == 0)
			return UINT32_C(1) << kind;
	return 0;
}

static int refuse_kind(const char *path, int number, const char *word)
{
	char names[512];
	int used = 0;

	for (int kind = 0; kind < VB_FINDING_KINDS; kind++)
		used += snprintf(names + used, sizeof(names) - (size_t)used, "%s, ",
				 vb_finding_name(kind));
	vb_warn("%s:%d: '%.60s' is no kind of finding; the kinds are %sand * for all", path, number,
		word, names);
	return -EINVAL;
}

/* What is wrong with a pattern, or NULL. */
static const char *fault_of(const char *pattern)
{
	if (!*pattern)
		return "a function, file or library must follow the kind, as in KIND:main, or "
		       "KIND:* for any";
	if (pattern[strcspn(pattern, BLANKS ",;")])
		return "a line takes one pattern, without blanks or commas; a * may stand for them";
	if (strpbrk(pattern, "\"'"))
		return "a pattern takes no quotes";
	for (; *pattern; pattern++)
		if (*pattern == '\xc2' && pattern[1] == '\xa0')
			return "the pattern has a no-break space in it";
	return NULL;
}

static int add_line(struct vb_suppressions *suppressions, char *line, const char *path, int number)
{
	char *end = line + strcspn(line, ":" BLANKS), *pattern = end + strspn(end, BLANKS);
	struct vb_suppression *entry;
	uint32_t kinds;

	pattern = trim(pattern + (*pattern == ':'));
	*end = '\0';
	kinds = kinds_named(line);
	if (!kinds)
		return refuse_kind(path, number, line);
	if (fault_of(pattern)) {
		vb_warn("%s:%d: %s", path, number, fault_of(pattern));
		return -EINVAL;
	}
	entry = malloc(sizeof(*entry) + strlen(pattern) + 1);
	if (!entry)
		return vb_fail(ENOMEM, "cannot read %s", path);
	*entry = (struct vb_suppression){ suppressions->first, kinds };
	memcpy(entry->pattern, pattern, strlen(pattern) + 1);
	suppressions->first = entry;
	suppressions->kinds |= kinds;
	return 0;
}

static int add_lines(struct vb_suppressions *suppressions, char *text, const char *path)
{
	int err = 0;

	if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		text += strlen(BYTE_ORDER_MARK);
	for (int number = 1; *text && !err; number++) {
		char *line = text, *end = text + strcspn(text, "\r\n");

		text = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
		*end = '\0';
		line[strcspn(line, "#")] = '\0';
		line = trim(line);
		if (*line)
			err = add_line(suppressions, line, path, number);
	}
	return err;
}

static int read_text(char *text, const char *path)
{
	FILE *file = fopen(path, "re");
	size_t length = file ? fread(text, 1, LARGEST_FILE + 1, file) : 0;
	int err = !file || ferror(file) ? errno : 0;

	if (file)
		fclose(file);
	if (err)
		return vb_fail(err, "cannot read the suppressions in %s", path);
	if (length > LARGEST_FILE)
		vb_warn("%s: a suppression file may have at most 1 MiB", path);
	else if (memchr(text, 0, length))
		vb_warn("%s:1: this is binary or UTF-16; save it as UTF-8 text", path);
	else
		return 0;
	return -EINVAL;
}

int vb_suppressions_load(struct vb_suppressions *suppressions, const char *path)
{
	char *text = calloc(1, LARGEST_FILE + 1);
	int err = text ? read_text(text, path) : vb_fail(ENOMEM, "cannot read %s", path);

	if (!err)
		err = add_lines(suppressions, text, path);
	if (err)
		vb_suppressions_free(suppressions);
	free(text);
	return err;
}

void vb_suppressions_free(struct vb_suppressions *suppressions)
{
	for (struct vb_suppression *entry; (entry = suppressions->first); free(entry))
		suppressions->first = entry->next;
	suppressions->kinds = 0;
}

/* Whether the pattern fits `text`, or all of it before one of the characters in `ends`. */
static bool fits(const char *pattern, const char *text, const char *ends)
{
	char prefix[512];

	for (const char *end = text; (end = strpbrk(end, ends)); end++) {
		snprintf(prefix, sizeof(prefix), "%.*s", (int)(end - text), text);
		if (fnmatch(pattern, prefix, 0) == 0)
			return true;
	}
	return fnmatch(pattern, text, 0) == 0;
}

/* A C++ function needs no parameters, a file no folder, and a library no version. */
static bool fits_frame(const char *pattern, const struct vb_stack_frame *frame)
{
	return (frame->function && fits(pattern, frame->function, "(")) ||
	       (frame->file &&
		(fits(pattern, frame->file, "") || fits(pattern, basename(frame->file), ""))) ||
	       (frame->library && (fits(pattern, frame->library, "") ||
				   fits(pattern, basename(frame->library), ".")));
}

bool vb_suppressions_match(const struct vb_suppressions *suppressions, enum vb_finding_kind kind,
			   const struct vb_stack *stack)
{
	for (const struct vb_suppression *entry = suppressions->first; entry; entry = entry->next) {
		if (!(entry->kinds & UINT32_C(1) << kind))
			continue;
		if (strcmp(entry->pattern, "*") == 0)
			return true;
		for (uint32_t i = 0; i < stack->depth; i++)
			if (fits_frame(entry->pattern, &stack->frames[i]))
				return true;
	}
	return false;
}
