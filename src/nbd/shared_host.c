#include "nbd/shared_host.h"

#include <semaphore.h>

#define BATCH 32

struct waiter {
	struct vb_list link;
	struct vb_nvme_io *io;
	int result;
	bool finished; /* if not when it is woken, it is the driver now */
	sem_t woken;
};

int vb_shared_host_open(struct vb_shared_host *shared, struct vb_nvme_options options)
{
	int err;

	*shared = (struct vb_shared_host){ .lock = PTHREAD_MUTEX_INITIALIZER,
					   .pool_changed = PTHREAD_COND_INITIALIZER };
	vb_list_init(&shared->unsent);
	vb_list_init(&shared->sent);
	options.buffer_size = (size_t)VB_NVME_POOL_MAX_ARENAS * VB_NVME_MAX_TRANSFER;
	err = vb_nvme_connect(&options, &shared->host);
	if (!err)
		vb_nvme_pool_init(&shared->pool, vb_nvme_buffer(shared->host),
				  VB_NVME_POOL_MAX_ARENAS);
	return err;
}

void vb_shared_host_close(struct vb_shared_host *shared)
{
	vb_nvme_disconnect(shared->host);
	shared->host = NULL;
}

void *vb_shared_host_take_buffer(struct vb_shared_host *shared, uint32_t length)
{
	void *buffer;

	pthread_mutex_lock(&shared->lock);
	while (!(buffer = vb_nvme_pool_take(&shared->pool, length)))
		pthread_cond_wait(&shared->pool_changed, &shared->lock);
	pthread_mutex_unlock(&shared->lock);
	return buffer;
}

void vb_shared_host_give_buffer(struct vb_shared_host *shared, void *buffer, uint32_t length)
{
	pthread_mutex_lock(&shared->lock);
	vb_nvme_pool_give(&shared->pool, buffer, length);
	pthread_mutex_unlock(&shared->lock);
	pthread_cond_broadcast(&shared->pool_changed);
}

static struct waiter *waiter_at(struct vb_list *node)
{
	return vb_container_of(node, struct waiter, link);
}

static void finish(struct waiter *waiter, int result, struct vb_list *finished)
{
	vb_list_remove(&waiter->link);
	vb_list_append(finished, &waiter->link);
	waiter->result = result;
	waiter->finished = true;
}

static void submit_all(struct vb_shared_host *shared, struct vb_list *finished)
{
	for (struct vb_list *node; (node = vb_list_pop(&shared->unsent));) {
		int err = vb_nvme_submit(shared->host, waiter_at(node)->io);

		vb_list_append(&shared->sent, node);
		if (err)
			finish(waiter_at(node), err, finished);
	}
}

/* One round, entered and left with the lock held. */
static void drive(struct vb_shared_host *shared, struct vb_list *finished, int timeout_ms)
{
	struct vb_nvme_io *done[BATCH];
	int count;

	submit_all(shared, finished);
	if (!vb_list_empty(finished))
		return;
	pthread_mutex_unlock(&shared->lock);
	count = vb_nvme_wait(shared->host, done, BATCH, timeout_ms);
	pthread_mutex_lock(&shared->lock);
	for (int i = 0; i < count; i++)
		finish(done[i]->context, done[i]->status, finished);
	if (count < 0)
		shared->failure = count;
	while (count < 0 && !vb_list_empty(&shared->sent))
		finish(waiter_at(shared->sent.next), count, finished);
}

/* A waiter is gone as soon as it is woken. */
static void wake_all(struct vb_list *waiters)
{
	for (struct vb_list *node; (node = vb_list_pop(waiters));)
		sem_post(&waiter_at(node)->woken);
}

/* Releases the lock. */
static void hand_over(struct vb_shared_host *shared, struct vb_list *finished)
{
	struct vb_list *next = vb_list_empty(&shared->sent) ? &shared->unsent : &shared->sent;
	struct waiter *heir = vb_list_empty(next) ? NULL : waiter_at(next->next);

	shared->has_driver = heir;
	pthread_mutex_unlock(&shared->lock);
	if (heir)
		sem_post(&heir->woken);
	wake_all(finished);
}

static void drive_until_finished(struct vb_shared_host *shared, const struct waiter *self)
{
	struct vb_list finished;

	vb_list_init(&finished);
	for (drive(shared, &finished, -1); !self->finished; drive(shared, &finished, -1)) {
		pthread_mutex_unlock(&shared->lock);
		wake_all(&finished);
		pthread_mutex_lock(&shared->lock);
	}
	hand_over(shared, &finished);
}

int vb_shared_host_execute(struct vb_shared_host *shared, struct vb_nvme_io *io)
{
	struct waiter self = { .io = io };

	io->context = &self;
	sem_init(&self.woken, 0, 0);
	pthread_mutex_lock(&shared->lock);
	vb_list_append(&shared->unsent, &self.link);
	if (shared->has_driver) {
		pthread_mutex_unlock(&shared->lock);
		vb_nvme_wake(shared->host);
		while (sem_wait(&self.woken) < 0)
			;
		if (self.finished)
			return self.result;
		pthread_mutex_lock(&shared->lock);
	}
	shared->has_driver = true;
	drive_until_finished(shared, &self);
	return self.result;
}

int vb_shared_host_tend(struct vb_shared_host *shared)
{
	struct vb_list finished;
	int failure;

	vb_list_init(&finished);
	pthread_mutex_lock(&shared->lock);
	if (shared->has_driver) {
		pthread_mutex_unlock(&shared->lock);
		return 0;
	}
	shared->has_driver = true;
	drive(shared, &finished, 0);
	failure = shared->failure;
	hand_over(shared, &finished);
	return failure;
}
