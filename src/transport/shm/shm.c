/* This process's own side of the transport: its block, its view of itself, its channels. */
#include "ipc/rpc.h"
#include "transport/shm/pd_peers.h"
#include "transport/shm/ring.h"
#include "transport/shm/xrc_forward.h"
#include "util/fence.h"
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
	block->can_fence = vb_fence_is_possible();
}

int vb_shm_open(struct vb_shm **opened, const struct vb_shm_setup *setup)
{
	struct vb_hca *hca = setup->hca;
	struct vb_segment *segment = hca->view.segment;
	struct vb_shm_block *block = vb_arena_alloc(&hca->arena, sizeof(*block));
	struct vb_shm *shm = block ? malloc(sizeof(*shm) + VB_SCRATCH_BYTES) : NULL;

	if (!shm)
		return -ENOMEM;
	*shm = (struct vb_shm){
		.hca = hca,
		.loop = setup->loop,
		.link = setup->link,
		.host = vb_link_host(setup->link),
		.strict = setup->strict,
		.answer = setup->answer,
		.accepts_fences = vb_fence_accept(VB_FENCE_HOST),
		.peers_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	vb_list_init(&shm->channels);
	vb_list_init(&shm->ringed);
	vb_list_init(&shm->stand_ins);
	init_block(block);
	vb_partners_admit(segment);
	__atomic_store_n(&segment->transport, vb_segment_offset(segment, block), __ATOMIC_RELEASE);
	vb_shm_peer_init(&shm->self, shm, segment, setup->doorbell_fd);
	shm->self.is_self = true;
	shm->self.view.scratch = shm + 1;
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

bool vb_shm_attend(struct vb_shm *shm, bool departures)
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
	vb_mailbox_serve(shm);
	return atomic_exchange(&shm->self.block->news, false);
}

static int ask_by_letter(struct vb_shm_peer *peer, void *question, size_t size)
{
	void *letter = vb_mailbox_letter(peer->shm, VB_LETTER_QUESTION);
	int err;

	if (!letter)
		return -ENOMEM;
	memcpy(letter, question, size);
	err = vb_mailbox_call(peer, VB_LETTER_QUESTION, VB_LAST_PATIENCE_US);
	if (!err)
		memcpy(question, letter, size);
	else if (err != -ESRCH)
		err = vb_fail(EAGAIN, "a process that shares the object is stopped");
	return err;
}

int vb_shm_ask(struct vb_shm *shm, vb_process_id process, void *question, size_t size)
{
	struct vb_shm_peer *peer = vb_shm_peer_of(shm, process);
	int err = peer ? 0 : -ESRCH;

	if (peer && peer->is_self)
		shm->answer(shm->hca, process, question);
	else if (peer)
		err = ask_by_letter(peer, question, size);
	vb_shm_peer_put(peer);
	return err;
}

void vb_shm_nudge(struct vb_shm *shm, vb_process_id process)
{
	struct vb_shm_peer *peer = vb_shm_peer_of(shm, process);

	if (peer) {
		atomic_store(&peer->block->news, true);
		peer->view.ops->wake_owner(&peer->view);
	}
	vb_shm_peer_put(peer);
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
