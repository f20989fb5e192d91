#include "findings/symbols.h"

#include "util/log.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LIBDW "libdw.so.1"
/* clang-format off */
#define LIBDW_FUNCTIONS(each) \
	each(dwfl_begin) each(dwfl_end) each(dwfl_linux_proc_maps_report) each(dwfl_report_end) \
	each(dwfl_linux_proc_find_elf) each(dwfl_standard_find_debuginfo) \
	each(dwfl_build_id_find_debuginfo) each(dwfl_addrmodule) each(dwfl_module_info) \
	each(dwfl_module_addrname) each(dwfl_module_nextcu) each(dwarf_haspc) \
	each(dwarf_getsrc_die) each(dwarf_linesrc) each(dwarf_lineno) each(dwarf_getscopes) \
	each(dwarf_getscopes_die) each(dwarf_tag) each(dwarf_diename) each(dwarf_attr) \
	each(dwarf_formudata) each(dwarf_getsrcfiles) each(dwarf_filesrc)
/* clang-format on */

static struct {
#define DECLARE(name) __typeof__(&name) name;
	LIBDW_FUNCTIONS(DECLARE)
} dw;

/* The C++ runtime's, in programs that have one. */
char *__cxa_demangle(const char *name, char *buffer, size_t *size, int *status)
	__attribute__((weak));

/* A frame whose strings are libdw's. */
struct source_line {
	const char *function, *file;
	int line;
};

int vb_symbols_init(void)
{
	void *library = dlopen(LIBDW, RTLD_NOW | RTLD_LOCAL);

	if (!library) {
		vb_warn("--check needs elfutils' library (Debian: libdw1): %s", dlerror());
		return -ELIBACC;
	}
#define LOOK_UP(name) dw.name = (__typeof__(dw.name))dlsym(library, #name);
	LIBDW_FUNCTIONS(LOOK_UP)
	return 0;
}

static char *copy_text(const char *text)
{
	return text ? strdup(text) : NULL;
}

static char *readable_name(const char *symbol)
{
	char *name = NULL;

	if (symbol && __cxa_demangle && strncmp(symbol, "_Z", 2) == 0)
		name = __cxa_demangle(symbol, NULL, NULL, NULL);
	/* What follows a dot or an at sign is the compiler's, or a version. */
	return name || !symbol ? name : strndup(symbol, strcspn(symbol, ".@"));
}

static void add_frame(struct vb_stack *stack, Dwfl_Module *module, Dwarf_Addr address,
		      struct source_line source)
{
	Dwarf_Addr start = 0;
	const char *library =
		module ? dw.dwfl_module_info(module, NULL, &start, NULL, NULL, NULL, NULL, NULL)
		       : NULL;

	if (stack->depth < VB_STACK_DEPTH)
		stack->frames[stack->depth++] =
			(struct vb_stack_frame){ readable_name(source.function),
						 copy_text(source.file), copy_text(library),
						 source.line, address - start };
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value;

	return dw.dwarf_formudata(dw.dwarf_attr(die, name, &attribute), &value) == 0 ? value : 0;
}

/* Where an inlined function was called. */
static struct source_line call_site(Dwarf_Die *unit, Dwarf_Die *inlined)
{
	struct source_line site = { .line = (int)number_of(inlined, DW_AT_call_line) };
	Dwarf_Files *files;

	if (dw.dwarf_getsrcfiles(unit, &files, NULL) == 0)
		site.file =
			dw.dwarf_filesrc(files, number_of(inlined, DW_AT_call_file), NULL, NULL);
	return site;
}

/* Adds a frame for each function that was inlined at `address`. Returns the line outside them. */
static struct source_line add_inlined(struct vb_stack *stack, Dwfl_Module *module,
				      Dwarf_Addr address, Dwarf_Die *unit, Dwarf_Addr bias)
{
	Dwarf_Line *line = dw.dwarf_getsrc_die(unit, address - bias);
	struct source_line source = { .file = dw.dwarf_linesrc(line, NULL, NULL) };
	Dwarf_Die *innermost = NULL, *scopes = NULL;
	int count = dw.dwarf_getscopes(unit, address - bias, &innermost);

	dw.dwarf_lineno(line, &source.line);
	count = count > 0 ? dw.dwarf_getscopes_die(innermost, &scopes) : 0;
	for (int i = 0; i < count; i++) {
		if (dw.dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
			continue;
		source.function = dw.dwarf_diename(&scopes[i]);
		add_frame(stack, module, address, source);
		source = call_site(unit, &scopes[i]);
	}
	free(innermost);
	free(scopes);
	return source;
}

/* Its debug information, where installed, takes longer to unpack than many a program runs. */
static bool is_libc(Dwfl_Module *module)
{
	const char *path = dw.dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

	return path && strncmp(basename(path), "libc.so", strlen("libc.so")) == 0;
}

static void add_frames(struct vb_stack *stack, Dwfl_Module *module, Dwarf_Addr address)
{
	struct source_line source = { 0 };
	Dwarf_Die *unit = NULL;
	Dwarf_Addr bias;

	if (is_libc(module))
		return;
	/* Not dwfl_module_addrdie, which needs an index that clang does not write. */
	while (module && (unit = dw.dwfl_module_nextcu(module, unit, &bias)) &&
	       dw.dwarf_haspc(unit, address - bias) != 1)
		;
	if (unit)
		source = add_inlined(stack, module, address, unit, bias);
	if (module)
		source.function = dw.dwfl_module_addrname(module, address);
	add_frame(stack, module, address, source);
}

static bool is_main(const struct vb_stack *stack)
{
	const char *function = stack->depth ? stack->frames[stack->depth - 1].function : NULL;

	return function && strcmp(function, "main") == 0;
}

/* A session for each stack: libraries come and go, and libdw's descriptors must not stay open. */
void vb_stack_describe(struct vb_stack *stack, const struct vb_place *place)
{
	/* The standard search would ask the servers that this variable names, and keep us waiting.
	 */
	const Dwfl_Callbacks callbacks = {
		.find_elf = dw.dwfl_linux_proc_find_elf,
		.find_debuginfo = getenv("DEBUGINFOD_URLS") ? dw.dwfl_build_id_find_debuginfo
							    : dw.dwfl_standard_find_debuginfo,
	};
	FILE *maps = place ? fopen("/proc/self/maps", "re") : NULL;
	Dwfl *session = maps ? dw.dwfl_begin(&callbacks) : NULL;

	stack->depth = 0;
	if (session) {
		dw.dwfl_linux_proc_maps_report(session, maps);
		dw.dwfl_report_end(session, NULL, NULL);
	}
	/* A return address may already belong to the next line. */
	for (uint32_t i = 0; place && i < place->depth && !is_main(stack); i++)
		add_frames(stack, dw.dwfl_addrmodule(session, place->returns[i] - 1),
			   place->returns[i] - 1);
	dw.dwfl_end(session);
	if (maps)
		fclose(maps);
}

void vb_stack_free(struct vb_stack *stack)
{
	for (uint32_t i = 0; i < stack->depth; i++) {
		free(stack->frames[i].function);
		free(stack->frames[i].file);
		free(stack->frames[i].library);
	}
}
