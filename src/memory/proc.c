#include "memory/proc.h"

#include <dirent.h>
#include <fcntl.h>

/* A path, and what the kernel writes around it. */
#define LINE_BYTES (4096 + 256)

long vb_sys_call(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#else
	long result = syscall(number, a, b, c, d, e, f);

	return result == -1 ? -errno : result;
#endif
}

const char *vb_text_after(const char *text, const char *prefix)
{
	for (; *prefix; text++, prefix++) {
		if (*text != *prefix)
			return NULL;
	}
	return text;
}

static const char *skip_blanks(const char *text)
{
	while (*text == ' ' || *text == '\t')
		text++;
	return text;
}

static unsigned digit_of(char c)
{
	if (c >= '0' && c <= '9')
		return (unsigned)(c - '0');
	return c >= 'a' && c <= 'f' ? (unsigned)(c - 'a' + 10) : 16;
}

uint64_t vb_text_number(const char **text, unsigned base)
{
	const char *at = skip_blanks(*text);
	uint64_t number = 0;

	for (; digit_of(*at) < base; at++)
		number = number * base + digit_of(*at);
	*text = *at ? at + 1 : at;
	return number;
}

static char *append(char *to, const char *text)
{
	while ((*to = *text++))
		to++;
	return to;
}

int vb_proc_open(int thread, const char *name)
{
	char path[64], digits[12], *first = digits + sizeof(digits) - 1, *end;

	*first = '\0';
	for (int rest = thread; rest; rest /= 10)
		*--first = (char)('0' + rest % 10);
	end = append(append(path, "/proc/"), thread ? first : "thread-self");
	append(append(end, "/"), name);
	return (int)vb_sys(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

static int read_lines(int fd, bool (*visit)(const char *, void *), void *context)
{
	char input[2048] = "", line[LINE_BYTES];
	size_t length = 0;
	long got;

	while ((got = vb_sys(read, fd, input, sizeof(input))) > 0) {
		for (long i = 0; i < got; i++) {
			if (input[i] != '\n') {
				line[length] = input[i];
				length += length < sizeof(line) - 1;
				continue;
			}
			line[length] = '\0';
			length = 0;
			if (!visit(line, context))
				return 0;
		}
	}
	return (int)got;
}

int vb_proc_lines(int thread, const char *name, bool (*visit)(const char *, void *), void *context)
{
	int fd = vb_proc_open(thread, name), err;

	if (fd < 0)
		return fd;
	err = read_lines(fd, visit, context);
	vb_sys(close, fd);
	return err;
}

int vb_proc_numbers(int thread, const char *name, bool (*visit)(int, const char *, void *),
		    void *context)
{
	alignas(struct dirent64) char entries[4096] = "";
	int folder = vb_proc_open(thread, name);
	bool more = true;
	long got = 0;

	if (folder < 0)
		return folder;
	while (more && (got = vb_sys(getdents64, folder, entries, sizeof(entries))) > 0) {
		for (long at = 0; more && at < got;) {
			const struct dirent64 *entry = (const void *)(entries + at);

			more = entry->d_name[0] == '.' || visit(folder, entry->d_name, context);
			at += entry->d_reclen;
		}
	}
	vb_sys(close, folder);
	return (int)VB_MIN(got, 0);
}

struct status_field {
	const char *label;
	int64_t number;
	char letter;
};

static bool find_field(const char *line, void *context)
{
	struct status_field *field = context;
	const char *value = vb_text_after(line, field->label);

	if (!value)
		return true;
	field->letter = *skip_blanks(value);
	field->number = (int64_t)vb_text_number(&value, 10);
	return false;
}

int64_t vb_proc_status(int thread, const char *label)
{
	struct status_field field = { .label = label, .number = -ENOTSUP };
	int err = vb_proc_lines(thread, "status", find_field, &field);

	return err ? err : field.number;
}

char vb_thread_state(int thread)
{
	struct status_field field = { .label = "State:", .letter = 'X' };

	vb_proc_lines(thread, "status", find_field, &field);
	return field.letter;
}

bool vb_thread_is_running(int thread)
{
	char state = vb_thread_state(thread);

	return state == 'R' || state == 'D';
}
