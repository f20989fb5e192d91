#include "memory/maps.h"

#include "memory/proc.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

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

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)

struct maps_walk {
	struct vb_range range;
	enum vb_walk kind;
	bool (*visit)(const struct vb_vma *, void *);
	void *context;
	struct vb_vma vma;
	char name[4096 + 16];
};

bool vb_vma_is_or_was_anonymous(const struct vb_vma *vma)
{
	return vma->anonymous || vb_text_after(vma->name, "/memfd:" VB_PAGES_NAME);
}

/* Returns whether the walk goes on. */
static bool offer(struct maps_walk *walk)
{
	struct vb_vma *vma = &walk->vma;
	const char *name = vma->name = walk->name;

	if (vma->range.start >= walk->range.end)
		return false;
	if (vma->range.end <= walk->range.start || (walk->kind == VB_WALK_SHARED && !vma->shared))
		return true;
	vma->anonymous = !vma->shared && (!*name || vb_text_after(name, "[heap]") ||
					  vb_text_after(name, "[anon:") ||
					  vb_text_after(name, "/memfd:" VB_PAGES_NAME));
	walk->range.start = vma->range.end;
	return walk->visit(vma, walk->context);
}

static int query_each(int fd, struct maps_walk *walk)
{
	do {
		struct map_query query = {
			.size = sizeof(query),
			.query_flags = QUERY_COVERING_OR_NEXT |
				       (walk->kind == VB_WALK_SHARED ? QUERY_SHARED : 0),
			.query_addr = walk->range.start,
			.name_size = sizeof(walk->name),
			.name_addr = (uintptr_t)walk->name,
		};
		long err;

		/* Valgrind does not know that the call fills it in. */
		for (volatile char *c = walk->name; c < walk->name + 32; c++)
			*c = '\0';
		err = vb_sys(ioctl, fd, MAP_QUERY, &query);
		if (err)
			return err == -ENOENT ? 0 : (int)err;
		walk->vma = (struct vb_vma){
			.range = { query.start, query.end },
			.offset = query.offset,
			.device = makedev(query.major, query.minor),
			.inode = query.inode,
			.protection = (int)(query.flags & (PROT_READ | PROT_WRITE | PROT_EXEC)),
			.shared = query.flags & QUERY_SHARED,
		};
	} while (offer(walk) && vb_range_length(walk->range));
	return 0;
}

static int walk_by_query(struct maps_walk *walk)
{
	int fd = vb_proc_open(0, "maps"), err;

	if (fd < 0)
		return fd;
	err = query_each(fd, walk);
	vb_sys(close, fd);
	return err;
}

/* "start-end rwxp offset major:minor inode   name" */
static void parse_heading(struct maps_walk *walk, const char *line)
{
	struct vb_vma *vma = &walk->vma;
	size_t length = 0;
	unsigned major;

	vma->range.start = vb_text_number(&line, 16);
	vma->range.end = vb_text_number(&line, 16);
	vma->protection = (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) |
			  (line[2] == 'x' ? PROT_EXEC : 0);
	vma->shared = line[3] == 's';
	line += 4;
	vma->offset = vb_text_number(&line, 16);
	major = (unsigned)vb_text_number(&line, 16);
	vma->device = makedev(major, (unsigned)vb_text_number(&line, 16));
	vma->inode = vb_text_number(&line, 10);
	vma->advice = 0;
	while (*line == ' ')
		line++;
	while (*line && length < sizeof(walk->name) - 1)
		walk->name[length++] = *line++;
	walk->name[length] = '\0';
}

static uint32_t parse_flags(const char *flags)
{
	static const struct {
		char code[3];
		enum vb_advice advice;
	} codes[] = {
		{ "dd", VB_ADVICE_DONTDUMP },
		{ "dc", VB_ADVICE_DONTFORK },
		{ "hg", VB_ADVICE_HUGEPAGE },
		{ "nh", VB_ADVICE_NOHUGEPAGE },
		{ "sr", VB_ADVICE_SEQUENTIAL },
		{ "rr", VB_ADVICE_RANDOM },
		{ "mg", VB_ADVICE_MERGEABLE },
		{ "lo", VB_ADVICE_LOCKED },
		{ "lf", VB_ADVICE_LOCKED_ON_FAULT },
		{ "nr", VB_ADVICE_NORESERVE },
		/* Wiped on fork; watched by userfaultfd, which would wait for a stopped thread. */
		{ "wf", VB_ADVICE_IMMOVABLE },
		{ "um", VB_ADVICE_IMMOVABLE },
		{ "uw", VB_ADVICE_IMMOVABLE },
		{ "ui", VB_ADVICE_IMMOVABLE },
		/* Growing down, sealed, with guard pages, droppable, with memory tags. */
		{ "gd", VB_ADVICE_IMMOVABLE },
		{ "sl", VB_ADVICE_IMMOVABLE },
		{ "gu", VB_ADVICE_IMMOVABLE },
		{ "dp", VB_ADVICE_IMMOVABLE },
		{ "mt", VB_ADVICE_IMMOVABLE },
	};
	uint32_t advice = 0;

	for (; *flags; flags++) {
		for (size_t i = 0; *flags == ' ' && i < VB_LEN(codes); i++)
			advice |= vb_text_after(flags + 1, codes[i].code) ? codes[i].advice : 0;
	}
	return advice;
}

/* In smaps, a mapping's further lines start with a capital, and its flags come last. */
static bool parse_line(const char *line, void *context)
{
	struct maps_walk *walk = context;
	const char *value;

	if (*line < 'A' || *line > 'Z') {
		parse_heading(walk, line);
		return walk->kind == VB_WALK_WITH_ADVICE || offer(walk);
	}
	if ((value = vb_text_after(line, "ProtectionKey:")) && vb_text_number(&value, 10))
		walk->vma.advice |= VB_ADVICE_IMMOVABLE;
	if (!(value = vb_text_after(line, "VmFlags:")))
		return true;
	walk->vma.advice |= parse_flags(value);
	return offer(walk) && vb_range_length(walk->range);
}

int vb_maps_walk(struct vb_range range, enum vb_walk kind,
		 bool (*visit)(const struct vb_vma *, void *), void *context)
{
	struct maps_walk walk;

	walk.range = range;
	walk.kind = kind;
	walk.visit = visit;
	walk.context = context;
	if (kind == VB_WALK_WITH_ADVICE)
		return vb_proc_lines(0, "smaps", parse_line, &walk);
	return walk_by_query(&walk) ? vb_proc_lines(0, "maps", parse_line, &walk) : 0;
}

struct maps_survey {
	uint64_t next;
	int protection;
	bool plain;
};

static bool survey_one(const struct vb_vma *vma, void *context)
{
	struct maps_survey *survey = context;

	if (vma->range.start > survey->next)
		return false;
	survey->next = vma->range.end;
	survey->protection &= vma->protection;
	survey->plain &= vma->anonymous && vma->protection == (PROT_READ | PROT_WRITE);
	return true;
}

static int survey_range(struct vb_range range, struct maps_survey *survey)
{
	int err;

	*survey = (struct maps_survey){ range.start, PROT_READ | PROT_WRITE | PROT_EXEC, true };
	err = vb_maps_walk(range, VB_WALK_ALL, survey_one, survey);
	return !err && survey->next < range.end ? -EFAULT : err;
}

int vb_maps_protection(struct vb_range range)
{
	struct maps_survey survey;
	int err = survey_range(range, &survey);

	return err ? err : survey.protection;
}

bool vb_maps_are_plain(struct vb_range range)
{
	struct maps_survey survey;

	return survey_range(range, &survey) == 0 && survey.plain;
}

static bool is_zero(const uint64_t *words, uint64_t bytes)
{
	uint64_t bits = 0;

	for (size_t i = 0; !bits && i < bytes / sizeof(*words); i++)
		bits = words[i];
	return !bits;
}

static bool is_touched(uint64_t entry, enum vb_touched which, uint64_t addr, uint64_t page)
{
	if (entry & (PAGE_SWAPPED | PAGE_EXCLUSIVE))
		return true;
	/* Either the kernel's page of zeroes, or one that a fork has left in common. */
	return (entry & PAGE_PRESENT) && which == VB_TOUCHED_ALL &&
	       !is_zero(vb_pointer(addr), page);
}

int vb_touched_pages(struct vb_range range, enum vb_touched which,
		     int (*visit)(struct vb_range, void *), void *context)
{
	uint64_t page = (uint64_t)getpagesize(), entries[512] = { 0 };
	int fd = vb_proc_open(0, "pagemap"), err = VB_MIN(fd, 0);

	for (uint64_t at = range.start, count; !err && at < range.end; at += count * page) {
		size_t run = 0;

		count = VB_MIN((range.end - at) / page, VB_LEN(entries));
		if (vb_sys(pread64, fd, entries, count * sizeof(*entries),
			   at / page * sizeof(*entries)) != (long)(count * sizeof(*entries)))
			err = -EIO;
		for (size_t i = 0; !err && i <= count; i++) {
			if (i < count && is_touched(entries[i], which, at + i * page, page))
				continue;
			if (i > run)
				err = visit((struct vb_range){ at + run * page, at + i * page },
					    context);
			run = i + 1;
		}
	}
	if (fd >= 0)
		vb_sys(close, fd);
	return err;
}
