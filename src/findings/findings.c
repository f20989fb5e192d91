#include "findings/findings.h"

#include "findings/format.h"
#include "findings/report.h"
#include "util/list.h"
#include "util/log.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One for each kind and stack of source lines: an unrolled loop has several places. */
struct vb_finding_tally {
	struct vb_list link;
	enum vb_finding_kind kind;
	bool suppressed;
	uint64_t count;
	off_t in_report; /* 0 or less if it is not there */
	char *lines;	 /* the stack, innermost of the program's frames first */
};

/* A stream into memory, so that what several processes write does not interleave. */
struct text_stream {
	FILE *out;
	char *text;
	size_t length;
};

static struct vb_check_settings settings;
static struct vb_list tallies = { &tallies, &tallies };

const struct vb_check_settings *vb_findings_init(void)
{
	if (vb_check_settings_load(&settings) || vb_symbols_init())
		return NULL;
	if (vb_places_init()) {
		vb_fail(ENOMEM, "cannot start the checker");
		return NULL;
	}
	return &settings;
}

static bool open_text(struct text_stream *stream)
{
	*stream = (struct text_stream){ 0 };
	stream->out = open_memstream(&stream->text, &stream->length);
	return stream->out != NULL;
}

/* Not vb_warn: VERBENA_LOG=off does not silence what was asked for. */
static void say(struct text_stream *stream)
{
	fclose(stream->out);
	for (size_t done = 0; done < stream->length;) {
		ssize_t written = write(STDERR_FILENO, stream->text + done, stream->length - done);

		if (written < 0 && errno != EINTR)
			break;
		done += (size_t)VB_MAX(written, 0);
	}
	free(stream->text);
}

static char *lines_of(const struct vb_stack *stack)
{
	struct text_stream stream;

	if (!open_text(&stream))
		return NULL;
	for (uint32_t i = 0; i < stack->depth; i++) {
		const char *function = stack->frames[i].function;

		/* The inline functions of verbs.h say nothing of the program. */
		if (function && strncmp(function + strspn(function, "_"), "ibv_", 4) == 0 &&
		    i + 1 < stack->depth)
			continue;
		vb_stack_frame_print(stream.out, &stack->frames[i]);
		fputc('\n', stream.out);
	}
	fclose(stream.out);
	return stream.text;
}

static struct vb_finding_tally *tally_for(enum vb_finding_kind kind, const struct vb_stack *stack)
{
	char *lines = lines_of(stack);
	struct vb_finding_tally *tally;

	if (!lines)
		return NULL;
	vb_list_for_each(node, &tallies) {
		tally = vb_container_of(node, struct vb_finding_tally, link);
		if (tally->kind == kind && strcmp(tally->lines, lines) == 0) {
			free(lines);
			return tally;
		}
	}
	tally = malloc(sizeof(*tally));
	if (!tally) {
		free(lines);
		return NULL;
	}
	*tally = (struct vb_finding_tally){ .kind = kind, .lines = lines };
	vb_list_append(&tallies, &tally->link);
	return tally;
}

/* A library reaches one line by many ways, and a note for each would bury the findings. */
static bool echoes_a_note(const struct vb_finding_tally *tally)
{
	vb_list_for_each(node, &tallies) {
		const struct vb_finding_tally *other =
			vb_container_of(node, struct vb_finding_tally, link);

		if (other != tally && other->kind == tally->kind && !other->suppressed &&
		    strncmp(other->lines, tally->lines, strcspn(tally->lines, "\n") + 1) == 0)
			return vb_finding_is_note(tally->kind);
	}
	return false;
}

static void publish(struct vb_finding_tally *tally, const struct vb_finding *finding,
		    const struct vb_stack stacks[2])
{
	struct text_stream stream;

	if (!echoes_a_note(tally) && open_text(&stream)) {
		vb_finding_print(stream.out, finding, stacks);
		say(&stream);
	}
	if (settings.report && open_text(&stream)) {
		vb_finding_print_json(stream.out, finding, stacks, settings.seed);
		if (fclose(stream.out) == 0)
			tally->in_report = vb_report_add(settings.report, stream.text);
		free(stream.text);
	}
}

bool vb_finding_repeats(enum vb_finding_kind kind, struct vb_place *place)
{
	if (!place->tallies[kind])
		return false;
	place->tallies[kind]->count++;
	return true;
}

static void report_first(const struct vb_finding *finding)
{
	const struct vb_suppressions *suppressions = &settings.suppressions;
	struct vb_stack *stacks = malloc(2 * sizeof(*stacks));
	struct vb_finding_tally *tally;

	if (!stacks)
		return;
	vb_stack_describe(&stacks[0], finding->place);
	vb_stack_describe(&stacks[1], finding->other);
	tally = finding->place->tallies[finding->kind] = tally_for(finding->kind, &stacks[0]);
	if (tally && !tally->count++) {
		tally->suppressed =
			vb_suppressions_match(suppressions, finding->kind, &stacks[0]) ||
			vb_suppressions_match(suppressions, finding->kind, &stacks[1]);
		if (!tally->suppressed)
			publish(tally, finding, stacks);
	}
	vb_stack_free(&stacks[0]);
	vb_stack_free(&stacks[1]);
	free(stacks);
}

void vb_finding_report(const struct vb_finding *finding)
{
	int saved_errno = errno, cancel_state;

	if (vb_finding_repeats(finding->kind, finding->place))
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	report_first(finding);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

VB_COLD static void judge(enum vb_finding_kind kind, struct vb_place *place)
{
	struct vb_stack stack;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	vb_stack_describe(&stack, place);
	place->judged |= UINT32_C(1) << kind;
	if (vb_suppressions_match(&settings.suppressions, kind, &stack))
		place->suppressed |= UINT32_C(1) << kind;
	vb_stack_free(&stack);
	pthread_setcancelstate(cancel_state, NULL);
}

bool vb_finding_is_suppressed(enum vb_finding_kind kind, struct vb_place *place)
{
	if (settings.suppressions.kinds & ~place->judged & UINT32_C(1) << kind)
		judge(kind, place);
	return place->suppressed & UINT32_C(1) << kind;
}

static void print_tally(FILE *out, const struct vb_finding_tally *tally)
{
	fprintf(out, "  %s%s, %" PRIu64 " time%s: %.*s\n", vb_finding_name(tally->kind),
		vb_finding_is_note(tally->kind) ? " (note)" : "", tally->count,
		tally->count == 1 ? "" : "s", (int)strcspn(tally->lines, "\n"), tally->lines);
	if (tally->in_report > 0 && tally->count > 1)
		vb_report_set_count(settings.report, tally->in_report, tally->count);
}

int vb_findings_conclude(int status)
{
	unsigned errors = 0, notes = 0;
	struct text_stream stream;

	vb_list_for_each(node, &tallies) {
		struct vb_finding_tally *tally =
			vb_container_of(node, struct vb_finding_tally, link);

		if (!tally->suppressed)
			++*(vb_finding_is_note(tally->kind) ? &notes : &errors);
	}
	/* A program that fails without a finding may have failed because of our timing. */
	if ((errors || notes || status) && open_text(&stream)) {
		fprintf(stream.out,
			"verbena: process %d (%s) had %u finding%s and %u note%s with --check-seed "
			"%" PRIu64 "\n",
			(int)getpid(), program_invocation_short_name, errors,
			errors == 1 ? "" : "s", notes, notes == 1 ? "" : "s", settings.seed);
		vb_list_for_each(node, &tallies)
			if (!vb_container_of(node, struct vb_finding_tally, link)->suppressed)
				print_tally(stream.out,
					    vb_container_of(node, struct vb_finding_tally, link));
		say(&stream);
	}
	return errors && !(status & 0xff) ? VB_EXIT_FINDINGS : status;
}

/* The parent's tallies stay in memory: one of its threads may have been changing them. */
void vb_findings_forget(void)
{
	static struct vb_list *volatile parents;

	parents = tallies.next;
	(void)parents;
	vb_list_init(&tallies);
	vb_places_forget_findings();
}
