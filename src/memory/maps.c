#include "memory/maps.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Linux 6.11's PROCMAP_QUERY, which finds one mapping without formatting them all. */
struct map_query {
	uint64_t size, query_flags, query_addr;
	uint64_t start, end, flags, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name_addr, build_id_addr;
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define QUERY_SHARED 0x08
#define QUERY_COVERING_OR_NEXT 0x10
#define PAGE_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)
/* A path, and what the kernel writes around it. */
#define LINE_BYTES (4096 + 256)

struct walk {
	uint64_t start, end;
	bool (*visit)(const struct vb_vma *, void *);
	void *context;
};

static bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void classify(struct vb_vma *vma, const char *name)
{
	vma->stack = starts_with(name, "[stack");
	vma->anonymous = !vma->shared &&
			 (!*name || starts_with(name, "[heap]") || starts_with(name, "[anon:") ||
			  starts_with(name, "/memfd:" VB_PAGES_NAME));
}

static int walk_by_query(int fd, struct walk *walk)
{
	char name[LINE_BYTES];

	while (walk->start < walk->end) {
		struct map_query query = {
			.size = sizeof(query),
			.query_flags = QUERY_COVERING_OR_NEXT,
			.query_addr = walk->start,
			.name_size = sizeof(name),
			.name_addr = (uintptr_t)name,
		};
		struct vb_vma vma;

		memset(name, 0, 32);
		if (ioctl(fd, MAP_QUERY, &query) < 0)
			return errno == ENOENT ? 0 : -errno;
		vma = (struct vb_vma){
			.start = query.start,
			.end = query.end,
			.offset = query.offset,
			.device = makedev(query.major, query.minor),
			.inode = query.inode,
			.protection = (int)(query.flags & (PROT_READ | PROT_WRITE | PROT_EXEC)),
			.shared = query.flags & QUERY_SHARED,
		};
		classify(&vma, name);
		if (vma.start >= walk->end || !walk->visit(&vma, walk->context))
			break;
		walk->start = vma.end;
	}
	return 0;
}

/* "start-end rwxp offset major:minor inode   name" */
static void parse_line(char *line, struct vb_vma *vma)
{
	unsigned major;

	vma->start = strtoull(line, &line, 16);
	vma->end = strtoull(line + 1, &line, 16);
	vma->protection = (line[1] == 'r' ? PROT_READ : 0) | (line[2] == 'w' ? PROT_WRITE : 0) |
			  (line[3] == 'x' ? PROT_EXEC : 0);
	vma->shared = line[4] == 's';
	vma->offset = strtoull(line + 5, &line, 16);
	major = (unsigned)strtoul(line, &line, 16);
	vma->device = makedev(major, (unsigned)strtoul(line + 1, &line, 16));
	vma->inode = strtoull(line, &line, 10);
	classify(vma, line + strspn(line, " "));
}

static int walk_by_text(int fd, const struct walk *walk)
{
	char buffer[2 * LINE_BYTES];
	size_t held = 0;
	ssize_t got;

	while ((got = read(fd, buffer + held, sizeof(buffer) - held)) > 0) {
		char *line = buffer, *limit = buffer + held + got, *newline;

		for (; (newline = memchr(line, '\n', (size_t)(limit - line))); line = newline + 1) {
			struct vb_vma vma;

			*newline = '\0';
			parse_line(line, &vma);
			if (vma.start >= walk->end ||
			    (vma.end > walk->start && !walk->visit(&vma, walk->context)))
				return 0;
		}
		held = (size_t)(limit - line);
		memmove(buffer, line, held);
	}
	return got < 0 ? -errno : 0;
}

int vb_maps_walk(uint64_t start, uint64_t end, bool (*visit)(const struct vb_vma *, void *),
		 void *context)
{
	struct walk walk = { start, end, visit, context };
	int fd = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
	int err;

	if (fd < 0)
		return -errno;
	err = walk_by_query(fd, &walk);
	if (err)
		err = walk_by_text(fd, &walk);
	close(fd);
	return err;
}

struct surveyor {
	struct vb_survey *survey;
	uint64_t next;
};

static bool survey_one(const struct vb_vma *vma, void *context)
{
	struct surveyor *surveyor = context;
	struct vb_survey *survey = surveyor->survey;
	uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

	if (vma->start > surveyor->next)
		return false;
	surveyor->next = vma->end;
	survey->readable &= (vma->protection & PROT_READ) != 0;
	survey->writable &= (vma->protection & PROT_WRITE) != 0;
	survey->plain &= vma->anonymous && vma->protection == (PROT_READ | PROT_WRITE);
	survey->stack |= vma->stack || (frame >= vma->start && frame < vma->end);
	return true;
}

int vb_maps_survey(uint64_t start, uint64_t end, struct vb_survey *survey)
{
	struct surveyor surveyor = { survey, start };
	int err;

	*survey = (struct vb_survey){ .readable = true, .writable = true, .plain = true };
	err = vb_maps_walk(start, end, survey_one, &surveyor);
	survey->mapped = surveyor.next >= end;
	survey->plain &= survey->mapped;
	return err;
}

static int read_text(const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t got = fd < 0 ? -1 : read(fd, text, size - 1);
	int err = got < 0 ? -errno : 0;

	text[VB_MAX(got, 0)] = '\0';
	if (fd >= 0)
		close(fd);
	return err;
}

static bool read_field(const char *text, const char *name, int base, uint64_t *value)
{
	const char *field = strstr(text, name);

	*value = field ? strtoull(field + strlen(name), NULL, base) : 0;
	return field != NULL;
}

static bool is_ring_with_buffers(int folder, const char *name)
{
	char text[8192], path[64] = "";
	uint64_t buffers;

	if (readlinkat(folder, name, path, sizeof(path) - 1) < 0 ||
	    strcmp(path, "anon_inode:[io_uring]") != 0)
		return false;
	snprintf(path, sizeof(path), "/proc/thread-self/fdinfo/%.20s", name);
	return read_text(path, text, sizeof(text)) < 0 ||
	       !read_field(text, "\nUserBufs:", 10, &buffers) || buffers;
}

static bool has_io_uring_buffers(void)
{
	alignas(struct dirent64) char entries[4096];
	int folder = open("/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bool found = false;
	ssize_t got;

	if (folder < 0)
		return true;
	while (!found && (got = getdents64(folder, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; !found && at < got;) {
			const struct dirent64 *entry = (const void *)(entries + at);

			found = is_ring_with_buffers(folder, entry->d_name);
			at += entry->d_reclen;
		}
	}
	close(folder);
	return found;
}

int vb_read_process_status(struct vb_process_status *status)
{
	char text[8192];
	uint64_t pinned, locked, capabilities;
	int err = read_text("/proc/thread-self/status", text, sizeof(text));

	if (err)
		return err;
	if (!read_field(text, "\nThreads:", 10, &status->threads) ||
	    !read_field(text, "\nVmPin:", 10, &pinned) ||
	    !read_field(text, "\nVmLck:", 10, &locked) ||
	    !read_field(text, "\nCapEff:", 16, &capabilities))
		return -ENOTSUP;
	status->pinned = pinned || locked;
	status->may_pin_freely = capabilities >> CAP_IPC_LOCK & 1;
	return 0;
}

/* Recent kernels do not count the io_uring buffers of a process that has no limit on them. */
bool vb_has_pinned_pages(const struct vb_process_status *status)
{
	return status->pinned || (status->may_pin_freely && has_io_uring_buffers());
}

int vb_touched_pages(uint64_t start, uint64_t end, int (*visit)(uint64_t, uint64_t, void *),
		     void *context)
{
	uint64_t page = (uint64_t)getpagesize(), entries[512];
	int fd = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	int err = fd < 0 ? -errno : 0;

	while (!err && start < end) {
		size_t count = VB_MIN((end - start) / page, VB_LEN(entries)), run = 0;
		size_t size = count * sizeof(*entries);

		if (pread(fd, entries, size, (off_t)(start / page * sizeof(*entries))) !=
		    (ssize_t)size)
			err = -EIO;
		for (size_t i = 0; !err && i <= count; i++) {
			if (i < count && (entries[i] & PAGE_PRESENT_OR_SWAPPED))
				continue;
			if (i > run)
				err = visit(start + run * page, (i - run) * page, context);
			run = i + 1;
		}
		start += count * page;
	}
	if (fd >= 0)
		close(fd);
	return err;
}

bool vb_thread_is_running(int thread)
{
	char path[64], text[512];
	const char *name_end;

	snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", thread, thread);
	if (read_text(path, text, sizeof(text)) < 0)
		return false;
	name_end = strrchr(text, ')');
	return name_end && name_end[1] && (name_end[2] == 'R' || name_end[2] == 'D');
}
