/* Completion channels. The descriptor is a semaphore that counts the events of its CQs. */
#include "util/log.h"
#include "verbs/exports.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SHORT_WAIT (50 * VB_US)
#define SHORT_WAITS_BEFORE_WATCHING 2

static int destroy_channel(struct vb_object *object)
{
	struct vb_verbs_channel *channel = object->memory;

	if (channel->ibv.refcnt)
		return vb_refuse(EBUSY, "a completion channel still has %d CQs",
				 channel->ibv.refcnt);
	vb_ipc_remove_channel(object->device->nic.ipc, &channel->ipc);
	close(channel->ibv.fd);
	return 0;
}

VB_EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct vb_verbs_channel *channel = vb_object_begin(context, __func__, sizeof(*channel));
	int fd, err;

	if (!channel)
		return NULL;
	fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	err = fd < 0 ? vb_fail(errno, "cannot create a completion channel")
		     : vb_ipc_add_channel(vb_context_of(context)->device->nic.ipc, &channel->ipc,
					  fd);
	if (!err) {
		channel->ibv = (struct ibv_comp_channel){ .context = context, .fd = fd };
		pthread_mutex_init(&channel->lock, NULL);
		vb_list_init(&channel->cqs);
		vb_object_add(&channel->object, context, channel, destroy_channel);
	} else if (fd >= 0) {
		close(fd);
	}
	return vb_object_finish(context, channel, err);
}

VB_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	struct vb_object *object = &vb_channel_of(ibv)->object;

	return vb_object_destroy(object, __func__, object->handle);
}

void vb_channel_add_cq(struct vb_verbs_channel *channel, struct vb_verbs_cq *cq)
{
	pthread_mutex_lock(&channel->lock);
	vb_list_append(&channel->cqs, &cq->on_channel);
	channel->ibv.refcnt++;
	pthread_mutex_unlock(&channel->lock);
}

void vb_channel_remove_cq(struct vb_verbs_channel *channel, struct vb_verbs_cq *cq)
{
	pthread_mutex_lock(&channel->lock);
	vb_list_remove(&cq->on_channel);
	channel->ibv.refcnt--;
	while (vb_cq_take_event(&cq->cq))
		vb_eventfd_take(channel->ibv.fd);
	pthread_mutex_unlock(&channel->lock);
}

void vb_stop_assisting(struct vb_device *device)
{
	if (!vb_load(&device->nic.loop->has_pollers))
		return;
	vb_loop_lock(device->nic.loop);
	vb_loop_stop_assisting(device->nic.loop);
	vb_loop_unlock(device->nic.loop);
}

/*
 * The CQ that a count of the semaphore stands for. After a peer's death there may be a count
 * too many; the program was told that it would not block, so some CQ gets an empty event.
 */
static struct vb_verbs_cq *take_event(struct vb_verbs_channel *channel)
{
	struct vb_verbs_cq *cq = NULL;

	pthread_mutex_lock(&channel->lock);
	vb_list_for_each(node, &channel->cqs) {
		cq = vb_container_of(node, struct vb_verbs_cq, on_channel);
		if (vb_cq_take_event(&cq->cq))
			break;
	}
	if (cq) {
		cq->completion_events_taken++;
		/* To the back, so that a busy CQ cannot starve the others. */
		vb_list_remove(&cq->on_channel);
		vb_list_append(&channel->cqs, &cq->on_channel);
	}
	pthread_mutex_unlock(&channel->lock);
	return cq;
}

/*
 * Falling asleep and being woken take many times as long as a message. So a thread whose latest
 * waits were short first watches for a while, as a hypervisor's halt polling does.
 */
static void watch_briefly(struct vb_verbs_channel *channel, vb_time began)
{
	struct pollfd event = { channel->ibv.fd, POLLIN, 0 };

	if (fcntl(event.fd, F_GETFL) & O_NONBLOCK) {
		vb_store(&channel->waits_elsewhere, true);
		return;
	}
	/* The sender may need this processor. */
	while (poll(&event, 1, 0) == 0 && vb_now() - began < SHORT_WAIT)
		sched_yield();
}

static bool read_event(const struct vb_verbs_channel *channel)
{
	uint64_t one;

	return read(channel->ibv.fd, &one, sizeof(one)) == sizeof(one);
}

static bool await_event(struct vb_verbs_channel *channel)
{
	uint32_t streak = vb_load(&channel->short_waits);
	vb_time began;

	if (vb_load(&channel->waits_elsewhere))
		return read_event(channel);
	began = vb_now();
	if (streak >= SHORT_WAITS_BEFORE_WATCHING)
		watch_briefly(channel, began);
	if (!read_event(channel))
		return false;
	vb_store(&channel->short_waits, vb_now() - began < SHORT_WAIT ? streak + 1 : 0);
	return true;
}

VB_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *ibv, struct ibv_cq **event_cq,
			       void **cq_context)
{
	struct vb_verbs_channel *channel = vb_channel_of(ibv);

	if (vb_positive_errno(vb_verb_check(channel->object.device, __func__)))
		return -1;
	if (vb_checking)
		vb_check_release();
	vb_stop_assisting(channel->object.device);
	while (await_event(channel)) {
		struct vb_verbs_cq *cq = take_event(channel);

		if (cq) {
			*event_cq = &cq->ibv;
			*cq_context = cq->ibv.cq_context;
			return 0;
		}
	}
	return -1;
}
