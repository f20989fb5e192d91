#include "verbs/context_file.h"

#include "util/log.h"
#include "util/memfd.h"

#include <sys/mman.h>
#include <sys/stat.h>

int vb_context_file_create(void)
{
	return vb_memfd_create("verbena-context", sizeof(struct vb_context_file));
}

int vb_context_file_map(struct vb_context *context)
{
	int fd = context->verbs.context.cmd_fd;
	struct stat status;

	if (fstat(fd, &status) < 0)
		return vb_negative_errno(errno);
	if (!S_ISREG(status.st_mode) || status.st_size != sizeof(*context->file))
		return vb_refuse(ENODEV, "descriptor %d is no context of a device", fd);
	context->identity = status.st_ino;
	context->file = vb_memfd_map(fd, sizeof(*context->file));
	return context->file ? 0 : vb_fail(errno, "cannot map a context's descriptor");
}

void vb_context_file_unmap(struct vb_context *context)
{
	if (context->file)
		munmap(context->file, sizeof(*context->file));
}

static uint64_t device_identity(const struct vb_context *context)
{
	return context->device->nic.host->identity + context->device->nic.port.index;
}

bool vb_context_file_is_ours(const struct vb_context *context)
{
	return context->file->host == device_identity(context);
}

static void set_entry(struct vb_context *context, vb_process_id entry)
{
	if (vb_context_file_is_ours(context))
		context->file->members[vb_process_slot(context->device->nic.hca.mem_ref.self)] =
			entry;
}

bool vb_context_file_join(struct vb_context *context, bool is_new)
{
	if (is_new)
		context->file->host = device_identity(context);
	set_entry(context, context->device->nic.hca.mem_ref.self);
	return vb_context_file_is_ours(context);
}

void vb_context_file_leave(struct vb_context *context)
{
	set_entry(context, 0);
}
