#include "verbs/binding.h"

#include "verbs/context_file.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

/* Of all devices. */
static struct vb_list contexts = { &contexts, &contexts };

struct vb_list *vb_contexts(void)
{
	return &contexts;
}

void vb_contexts_forget(void)
{
	vb_list_init(&contexts);
}

int vb_context_bind(struct vb_context *context, unsigned index, const struct vb_device_ops *ops,
		    enum vb_context_origin origin)
{
	int err = vb_device_get(&context->device, index, ops);

	if (err)
		return err;
	vb_list_init(&context->objects);
	vb_list_init(&context->events);
	vb_loop_lock(context->device->nic.loop);
	/* A child that has outlived its parent's hub can use the context, only not share it. */
	if (!vb_context_file_join(context, origin == VB_CONTEXT_OPENED) &&
	    origin == VB_CONTEXT_IMPORTED)
		err = -ENODEV;
	else
		vb_list_append(&contexts, &context->link);
	vb_loop_unlock(context->device->nic.loop);
	if (err)
		vb_device_put(context->device);
	return err;
}

int vb_verb_lock(struct vb_device *device, const char *verb)
{
	int err = vb_verb_check(device, verb);

	if (err)
		return err;
	if (vb_load(&device->dead))
		return -EIO;
	vb_loop_lock(device->nic.loop);
	return 0;
}

/* A context that was opened before a fork serves the child too, without the parent's objects. */
static int rebind(struct vb_context *context)
{
	const struct vb_device *parents = context->device;
	struct ibv_context *ibv = &context->verbs.context;
	int flags = fcntl(ibv->async_fd, F_GETFL) & O_NONBLOCK ? EFD_NONBLOCK : 0;
	int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE | flags);
	struct stat old, new;
	int err;

	if (fd < 0)
		return -errno;
	/* A daemon may have closed the old one, and given its number to a file. */
	if (fstat(ibv->async_fd, &old) < 0 || fstat(fd, &new) < 0 || fd == ibv->async_fd ||
	    old.st_dev != new.st_dev) {
		ibv->async_fd = fd;
		return vb_context_bind(context, parents->config.device, parents->ops,
				       VB_CONTEXT_INHERITED);
	}
	err = dup3(fd, ibv->async_fd, O_CLOEXEC) < 0 ? -errno : 0;
	close(fd);
	return err ? err
		   : vb_context_bind(context, parents->config.device, parents->ops,
				     VB_CONTEXT_INHERITED);
}

int vb_context_lock(struct ibv_context *ibv, const char *verb)
{
	struct vb_context *context = vb_context_of(ibv);
	int err = context->device->nic.inherited ? rebind(context) : 0;

	return err ? err : vb_verb_lock(context->device, verb);
}
