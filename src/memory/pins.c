#include "memory/pins.h"

#include "memory/maps.h"
#include "memory/proc.h"

#define RING_NAME "anon_inode:[io_uring]"

static bool look_at_mapping(const struct vb_vma *vma, void *context)
{
	bool *found = context;

	*found = vb_text_after(vma->name, RING_NAME) || vb_text_after(vma->name, "/[aio]");
	return !*found;
}

bool vb_pins_among_mappings(void)
{
	bool found = false;

	return vb_proc_status(0, "VmPin:") != 0 ||
	       vb_maps_walk(VB_EVERYWHERE, VB_WALK_SHARED, look_at_mapping, &found) < 0 || found;
}

static bool look_at_descriptor(int folder, const char *entry, void *context)
{
	char target[sizeof(RING_NAME)] = "";
	bool *found = context;

	vb_sys(readlinkat, folder, entry, target, sizeof(target) - 1);
	*found = vb_text_after(target, RING_NAME);
	return !*found;
}

bool vb_pins_among_descriptors(int thread)
{
	bool found = false;

	return vb_proc_numbers(thread, "fd", look_at_descriptor, &found) < 0 || found;
}
