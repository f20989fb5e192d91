#include "findings/format.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

void vb_stack_frame_print(FILE *out, const struct vb_stack_frame *frame)
{
	fputs(frame->function ? frame->function : "??", out);
	if (frame->file)
		fprintf(out, " at %s:%d", frame->file, frame->line);
	else
		fprintf(out, " in %s+%#" PRIx64, frame->library ? frame->library : "",
			frame->offset);
}

static void print_stack(FILE *out, const char *label, const struct vb_stack *stack)
{
	if (stack->depth)
		fprintf(out, "  %s:\n", label);
	for (uint32_t i = 0; i < stack->depth; i++) {
		fprintf(out, "    #%u ", i);
		vb_stack_frame_print(out, &stack->frames[i]);
		fputc('\n', out);
	}
}

void vb_finding_print(FILE *out, const struct vb_finding *finding, const struct vb_stack stacks[2])
{
	fprintf(out, "verbena: check%s: %s: %s\n  process %d (%s)",
		vb_finding_is_note(finding->kind) ? " note" : "", vb_finding_name(finding->kind),
		finding->text, (int)getpid(), program_invocation_short_name);
	if (finding->qpn)
		fprintf(out, ", QP %#x", finding->qpn);
	if (finding->request)
		fprintf(out, ", %s of %" PRIu64 " bytes with wr_id %#" PRIx64, finding->request,
			finding->request_length, finding->wr_id);
	if (finding->length)
		fprintf(out, "\n  concerns %" PRIu64 " byte%s at %#" PRIx64, finding->length,
			finding->length == 1 ? "" : "s", finding->addr);
	fputc('\n', out);
	print_stack(out, finding->place_label, &stacks[0]);
	print_stack(out, finding->other_label, &stacks[1]);
	fprintf(out, "  %s\n", vb_finding_advice(finding->kind));
}

/* The length of the UTF-8 character there, or 0 if there is none: RFC 3629, section 4. */
static int character_length(const unsigned char *text)
{
	int length = *text < 0x80   ? 1
		     : *text < 0xc2 ? 0
		     : *text < 0xe0 ? 2
		     : *text < 0xf0 ? 3
		     : *text < 0xf5 ? 4
				    : 0;
	unsigned low = *text == 0xe0 ? 0xa0 : *text == 0xf0 ? 0x90 : 0x80;
	unsigned high = *text == 0xed ? 0x9f : *text == 0xf4 ? 0x8f : 0xbf;

	for (int i = 1; i < length; i++, low = 0x80, high = 0xbf)
		if (text[i] < low || text[i] > high)
			return 0;
	return length;
}

/* json-c is not for this library: its symbols would take the place of a program's jansson. */
static void print_member(FILE *out, const char *name, const char *text)
{
	const unsigned char *next = (const unsigned char *)text;

	fprintf(out, "\"%s\": %s", name, text ? "\"" : "null, ");
	for (int length; next && *next; next += VB_MAX(length, 1)) {
		length = character_length(next);
		if (!length || *next < ' ' || *next == '"' || *next == '\\')
			fprintf(out, "\\u%04x", length ? *next : 0xfffd);
		else
			fwrite(next, 1, (size_t)length, out);
	}
	if (text)
		fputs("\", ", out);
}

static void print_json_stack(FILE *out, const char *name, const struct vb_stack *stack)
{
	fprintf(out, ",\n  \"%s\": [", name);
	for (uint32_t i = 0; i < stack->depth; i++) {
		const struct vb_stack_frame *frame = &stack->frames[i];

		fputs(i ? ",\n    {" : "\n    {", out);
		print_member(out, "function", frame->function);
		print_member(out, "file", frame->file);
		fprintf(out, frame->file ? "\"line\": %d, " : "\"line\": null, ", frame->line);
		print_member(out, "library", frame->library);
		fprintf(out, "\"offset\": \"0x%" PRIx64 "\"}", frame->offset);
	}
	fputc(']', out);
}

/* Numbers of 64 bits are strings, since many readers of JSON would round them. */
void vb_finding_print_json(FILE *out, const struct vb_finding *finding,
			   const struct vb_stack stacks[2], uint64_t seed)
{
	print_member(out, "kind", vb_finding_name(finding->kind));
	print_member(out, "severity", vb_finding_is_note(finding->kind) ? "note" : "error");
	print_member(out, "message", finding->text);
	print_member(out, "advice", vb_finding_advice(finding->kind));
	print_member(out, "program", program_invocation_short_name);
	fprintf(out, "\"pid\": %d, \"seed\": \"%" PRIu64 "\"", (int)getpid(), seed);
	fprintf(out, finding->qpn ? ", \"qp\": %u" : ", \"qp\": null", finding->qpn);
	if (finding->request)
		fprintf(out,
			", \"request\": {\"opcode\": \"%s\", \"wr_id\": \"0x%" PRIx64
			"\", \"length\": %" PRIu64 "}",
			finding->request, finding->wr_id, finding->request_length);
	else
		fputs(", \"request\": null", out);
	if (finding->length)
		fprintf(out,
			", \"bytes\": {\"address\": \"0x%" PRIx64 "\", \"length\": %" PRIu64 "}",
			finding->addr, finding->length);
	else
		fputs(", \"bytes\": null", out);
	print_json_stack(out, "stack", &stacks[0]);
	print_json_stack(out, "other_stack", &stacks[1]);
}
