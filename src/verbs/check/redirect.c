#include "verbs/check/redirect.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define CALL_SLOT R_X86_64_JUMP_SLOT
#define DATA_SLOT R_X86_64_GLOB_DAT
#elif defined(__aarch64__)
#define CALL_SLOT R_AARCH64_JUMP_SLOT
#define DATA_SLOT R_AARCH64_GLOB_DAT
#else
#define CALL_SLOT UINT32_MAX
#define DATA_SLOT UINT32_MAX
#endif

struct redirecting {
	const struct vb_redirection *redirections;
	size_t count;
	unsigned long long loads;
};

struct loaded_object {
	const struct dl_phdr_info *info;
	uintptr_t start, end;
	uintptr_t sealed_start, sealed_end; /* read-only since it was relocated */
	uintptr_t dynamic[DT_NUM];
};

static void read_object(struct loaded_object *object)
{
	uintptr_t base = object->info->dlpi_addr, page = (uintptr_t)getpagesize();

	object->start = UINTPTR_MAX;
	for (int i = 0; i < object->info->dlpi_phnum; i++) {
		const ElfW(Phdr) *header = &object->info->dlpi_phdr[i];
		uintptr_t start = base + header->p_vaddr, end = start + header->p_memsz;

		if (header->p_type == PT_LOAD) {
			object->start = VB_MIN(object->start, start);
			object->end = VB_MAX(object->end, end);
		} else if (header->p_type == PT_GNU_RELRO) {
			object->sealed_start = vb_align_down(start, page);
			object->sealed_end = vb_align_down(end, page);
		} else if (header->p_type == PT_DYNAMIC) {
			for (const ElfW(Dyn) *entry = vb_pointer(start); entry->d_tag; entry++)
				if (entry->d_tag > 0 && entry->d_tag < DT_NUM)
					object->dynamic[entry->d_tag] = entry->d_un.d_val;
		}
	}
}

static bool lies_in(const struct loaded_object *object, uintptr_t address)
{
	return address >= object->start && address < object->end;
}

/* The loader makes these addresses absolute, except where it cannot write, as in the vDSO. */
static const void *table_of(const struct loaded_object *object, int tag)
{
	uintptr_t address = object->dynamic[tag];

	return vb_pointer(lies_in(object, address) ? address : address + object->info->dlpi_addr);
}

static void set_slot(const struct loaded_object *object, void **slot, void *hook)
{
	uintptr_t size = (uintptr_t)getpagesize(), page = vb_align_down((uintptr_t)slot, size);
	bool sealed = page >= object->sealed_start && page < object->sealed_end;

	if (sealed && syscall(SYS_mprotect, page, size, PROT_READ | PROT_WRITE) < 0)
		return;
	__atomic_store_n(slot, hook, __ATOMIC_RELAXED);
	if (sealed)
		syscall(SYS_mprotect, page, size, PROT_READ);
}

static void redirect_slot(const struct redirecting *job, const struct loaded_object *object,
			  const ElfW(Rela) * relocation)
{
	const ElfW(Sym) *symbol =
		(const ElfW(Sym) *)table_of(object, DT_SYMTAB) + ELF64_R_SYM(relocation->r_info);
	const char *name = (const char *)table_of(object, DT_STRTAB) + symbol->st_name;
	void **slot = vb_pointer(object->info->dlpi_addr + relocation->r_offset);

	for (size_t i = 0; i < job->count && symbol->st_shndx == SHN_UNDEF; i++) {
		const struct vb_redirection *redirection = &job->redirections[i];
		/* A call that has not been bound yet leads back into its own object. */
		bool is_unbound = ELF64_R_TYPE(relocation->r_info) == CALL_SLOT &&
				  lies_in(object, (uintptr_t)*slot);

		if (strcmp(name, redirection->name) == 0 &&
		    (*slot == redirection->original || is_unbound))
			set_slot(object, slot, redirection->hook);
	}
}

static void redirect_table(const struct redirecting *job, const struct loaded_object *object,
			   int tag, int size_tag)
{
	const ElfW(Rela) *relocations = table_of(object, tag);

	for (size_t i = 0; i < object->dynamic[size_tag] / sizeof(*relocations); i++)
		if (ELF64_R_TYPE(relocations[i].r_info) == CALL_SLOT ||
		    ELF64_R_TYPE(relocations[i].r_info) == DATA_SLOT)
			redirect_slot(job, object, &relocations[i]);
}

/* The loader lets one thread at a time in here. */
static int redirect_object(struct dl_phdr_info *info, size_t size VB_UNUSED, void *argument)
{
	static unsigned long long loads_covered;
	struct redirecting *job = argument;
	struct loaded_object object = { .info = info };

	if (!job->loads && info->dlpi_adds == loads_covered)
		return 1;
	job->loads = loads_covered = info->dlpi_adds;
	read_object(&object);
	if (!lies_in(&object, (uintptr_t)&loads_covered)) {
		redirect_table(job, &object, DT_JMPREL, DT_PLTRELSZ);
		redirect_table(job, &object, DT_RELA, DT_RELASZ);
	}
	return 0;
}

void vb_redirect(const struct vb_redirection *redirections, size_t count)
{
	dl_iterate_phdr(redirect_object, &(struct redirecting){ redirections, count, 0 });
}

/* For a function whose address a program without PIE takes, dlsym finds a stub that we redirect. */
void *vb_redirect_find(const char *name)
{
	void *function = dlsym(RTLD_DEFAULT, name);
	const ElfW(Sym) *symbol = NULL;
	Dl_info info;

	if (dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
	    symbol->st_shndx == SHN_UNDEF)
		return dlsym(RTLD_NEXT, name);
	return function;
}
