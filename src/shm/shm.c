/* This process's own side of the transport: its block, its view of itself, its channels. */
#include "shm/quiesce.h"
#include "shm/relay.h"
#include "shm/ring.h"
#include "util/log.h"
#include "util/memfd.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static uint64_t pid_namespace(void)
{
	struct stat status;

	return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

static void init_block(struct vb_shm_block *block)
{
	pthread_mutexattr_t attr;

	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&block->life, &attr);
	pthread_mutexattr_destroy(&attr);
	block->pid_namespace = pid_namespace();
	block->can_fence = vb_quiesce_can_fence();
}

int vb_shm_open(struct vb_shm **opened, const struct vb_shm_setup *setup)
{
	struct vb_hca *hca = setup->hca;
	struct vb_segment *segment = hca->view.segment;
	struct vb_shm_block *block = vb_arena_alloc(&hca->arena, sizeof(*block));
	struct vb_shm *shm = block ? malloc(sizeof(*shm)) : NULL;

	if (!shm)
		return -ENOMEM;
	*shm = (struct vb_shm){
		.hca = hca,
		.loop = setup->loop,
		.link = setup->link,
		.host = vb_link_host(setup->link),
		.strict = setup->strict,
		.accepts_fences = vb_quiesce_accept_fences(),
		.peers_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	vb_list_init(&shm->channels);
	vb_list_init(&shm->ringed);
	vb_list_init(&shm->stand_ins);
	init_block(block);
	__atomic_store_n(&segment->transport, vb_segment_offset(segment, block), __ATOMIC_RELEASE);
	vb_shm_peer_init(&shm->self, shm, segment, setup->doorbell_fd);
	shm->self.is_self = true;
	hca->view = shm->self.view;
	*opened = shm;
	return 0;
}

void vb_shm_close(struct vb_shm *shm)
{
	vb_relay_sweep(shm, true);
	vb_rings_drop(shm, true);
	vb_shm_peers_prune(shm, true);
	free(shm);
}

void vb_shm_disown(struct vb_shm *shm)
{
	/* Another thread of the parent may have been changing the table. */
	if (pthread_mutex_trylock(&shm->peers_lock) != 0)
		return;
	for (size_t slot = 0; slot < VB_SLOTS; slot++) {
		if (shm->peers[slot] && pthread_mutex_trylock(&shm->peers[slot]->lock) == 0)
			vb_shm_peer_close_descriptors(shm->peers[slot]);
	}
}

void vb_shm_thread_began(struct vb_shm *shm)
{
	pthread_mutex_lock(&shm->self.block->life);
	vb_store(&shm->self.block->thread, gettid());
}

void vb_shm_thread_ends(struct vb_shm *shm)
{
	vb_store(&shm->self.block->thread, 0);
	pthread_mutex_unlock(&shm->self.block->life);
}

static void resend_lost_signal(struct vb_shm *shm, uint32_t name)
{
	vb_list_for_each(node, &shm->channels) {
		struct vb_shm_channel *channel = vb_container_of(node, struct vb_shm_channel, link);

		if (channel->name == name)
			vb_eventfd_signal(channel->fd);
	}
}

void vb_shm_attend(struct vb_shm *shm, bool departures)
{
	_Atomic uint32_t *lost = shm->self.block->lost_signals;

	for (size_t i = 0; i < VB_LOST_SIGNALS; i++) {
		if (vb_load(&lost[i]))
			resend_lost_signal(shm, atomic_exchange(&lost[i], 0));
	}
	if (departures) {
		vb_relay_sweep(shm, false);
		vb_rings_drop(shm, false);
		vb_shm_peers_prune(shm, false);
	}
	vb_rings_discover(shm);
	vb_relay_serve(shm);
}

void vb_shm_set_port(struct vb_shm *shm, bool up)
{
	vb_store(&shm->port_down, !up);
}

int vb_shm_add_channel(struct vb_shm *shm, struct vb_shm_channel *channel, int fd)
{
	int err;

	if (fd > VB_CHANNEL_FD_MASK)
		return -EMFILE;
	shm->channel_serial = shm->channel_serial % (UINT32_MAX >> VB_CHANNEL_FD_BITS) + 1;
	channel->name = shm->channel_serial << VB_CHANNEL_FD_BITS | (uint32_t)fd;
	channel->fd = fd;
	err = vb_link_publish(shm->link, VB_NAME_OF_CHANNEL(channel->name), fd);
	if (err < 0)
		return err;
	vb_list_append(&shm->channels, &channel->link);
	return 0;
}

void vb_shm_remove_channel(struct vb_shm *shm, struct vb_shm_channel *channel)
{
	vb_list_remove(&channel->link);
	vb_link_withdraw(shm->link, VB_NAME_OF_CHANNEL(channel->name));
}

/* The hub keeps names only for descriptors, so any will do. */
int vb_shm_add_xrc_domain(struct vb_shm *shm, uint32_t domain)
{
	int err = vb_link_publish(shm->link, VB_NAME_OF_XRC_DOMAIN(domain), shm->self.doorbell_fd);

	return VB_MIN(err, 0);
}

void vb_shm_remove_xrc_domain(struct vb_shm *shm, uint32_t domain)
{
	vb_link_withdraw(shm->link, VB_NAME_OF_XRC_DOMAIN(domain));
}

bool vb_shm_has_xrc_domain(struct vb_shm *shm, uint32_t domain)
{
	for (uint32_t slot = 0; slot < VB_SLOTS; slot++) {
		vb_process_id id = vb_load(&shm->host->processes[slot].id);
		int fd = id ? vb_link_fetch(shm->link, id, VB_NAME_OF_XRC_DOMAIN(domain)) : -1;

		if (fd >= 0) {
			close(fd);
			return true;
		}
	}
	return false;
}
