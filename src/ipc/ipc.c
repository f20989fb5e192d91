#include "ipc/ipc.h"

#include "ipc/pd_peers.h"
#include "ipc/rpc.h"
#include "ipc/xrc_forward.h"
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

static void init_block(struct vb_ipc_block *block)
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

static void answer_call(struct vb_peer *caller, void *message)
{
	caller->ipc->answer(caller->ipc->hca, caller->id, message);
}

int vb_ipc_open(struct vb_ipc **opened, struct vb_hca *hca, struct vb_hub_client *client,
		int doorbell_fd, vb_answer_function *answer)
{
	struct vb_queue_mem *queue_mem = hca->mem_ref.queue_mem;
	struct vb_ipc_block *block = vb_arena_alloc(&hca->arena, sizeof(*block));
	struct vb_ipc *ipc = block ? malloc(sizeof(*ipc) + VB_SCRATCH_BYTES) : NULL;

	if (!ipc)
		return -ENOMEM;
	*ipc = (struct vb_ipc){
		.hca = hca,
		.client = client,
		.host = vb_hub_client_host(client),
		.handlers = { [VB_RPC_MEM_OP] = vb_pd_peer_answer,
			      [VB_RPC_XRC_STEP] = vb_xrc_forward_answer,
			      [VB_RPC_CALL] = answer_call },
		.answer = answer,
		.ref_ops = vb_peer_ref_ops,
		.accepts_fences = vb_fence_accept(VB_FENCE_HOST),
		.peers_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	ipc->ref_ops.xrc_forward = vb_xrc_forward_call;
	ipc->ref_ops.send_mem_op = vb_pd_peers_run;
	vb_list_init(&ipc->channels);
	vb_list_init(&ipc->proxy_qps);
	init_block(block);
	vb_pd_peers_admit(queue_mem);
	__atomic_store_n(&queue_mem->transport, vb_queue_mem_offset(queue_mem, block),
			 __ATOMIC_RELEASE);
	vb_peer_init(&ipc->self, ipc, queue_mem, doorbell_fd);
	ipc->self.is_self = true;
	ipc->self.mem_ref.scratch = ipc + 1;
	hca->mem_ref = ipc->self.mem_ref;
	*opened = ipc;
	return 0;
}

void vb_ipc_close(struct vb_ipc *ipc)
{
	vb_xrc_forward_sweep(ipc, true);
	vb_peers_prune(ipc, true);
	free(ipc);
}

void vb_ipc_disown(struct vb_ipc *ipc)
{
	/* Another thread of the parent may have been changing the table. */
	if (pthread_mutex_trylock(&ipc->peers_lock) != 0)
		return;
	for (size_t slot = 0; slot < VB_SLOTS; slot++) {
		if (ipc->peers[slot] && pthread_mutex_trylock(&ipc->peers[slot]->lock) == 0)
			vb_peer_close_descriptors(ipc->peers[slot]);
	}
}

void vb_ipc_thread_began(struct vb_ipc *ipc)
{
	/* Nobody else ever takes it. Trying keeps it out of the order of the locks. */
	(void)pthread_mutex_trylock(&ipc->self.block->life);
	vb_store(&ipc->self.block->thread, gettid());
}

void vb_ipc_thread_ends(struct vb_ipc *ipc)
{
	vb_store(&ipc->self.block->thread, 0);
	pthread_mutex_unlock(&ipc->self.block->life);
}

static void resend_lost_signal(struct vb_ipc *ipc, uint32_t name)
{
	vb_list_for_each(node, &ipc->channels) {
		struct vb_ipc_channel *channel = vb_container_of(node, struct vb_ipc_channel, link);

		if (channel->name == name)
			vb_eventfd_signal(channel->fd);
	}
}

bool vb_ipc_process_events(struct vb_ipc *ipc, bool departures)
{
	_Atomic uint32_t *lost = ipc->self.block->lost_signals;

	for (size_t i = 0; i < VB_LOST_SIGNALS; i++) {
		if (vb_load(&lost[i]))
			resend_lost_signal(ipc, atomic_exchange(&lost[i], 0));
	}
	if (departures) {
		vb_xrc_forward_sweep(ipc, false);
		vb_peers_prune(ipc, false);
	}
	vb_rpc_serve(ipc);
	return atomic_exchange(&ipc->self.block->news, false);
}

static int ask_by_rpc(struct vb_peer *peer, void *call, size_t size)
{
	void *message = vb_rpc_message(peer->ipc, VB_RPC_CALL);
	int err;

	if (!message)
		return -ENOMEM;
	memcpy(message, call, size);
	err = vb_rpc_send(peer, VB_RPC_CALL, VB_LAST_PATIENCE_US);
	if (!err)
		memcpy(call, message, size);
	else if (err != -ESRCH)
		err = vb_fail(EAGAIN, "a process that shares the object is stopped");
	return err;
}

int vb_ipc_ask(struct vb_ipc *ipc, vb_process_id process, void *call, size_t size)
{
	struct vb_peer *peer = vb_peer_of(ipc, process);
	int err = peer ? 0 : -ESRCH;

	if (peer && peer->is_self)
		ipc->answer(ipc->hca, process, call);
	else if (peer)
		err = ask_by_rpc(peer, call, size);
	vb_peer_put(peer);
	return err;
}

void vb_ipc_nudge(struct vb_ipc *ipc, vb_process_id process)
{
	struct vb_peer *peer = vb_peer_of(ipc, process);

	if (peer) {
		atomic_store(&peer->block->news, true);
		peer->mem_ref.ops->wake_owner(&peer->mem_ref);
	}
	vb_peer_put(peer);
}

int vb_ipc_add_channel(struct vb_ipc *ipc, struct vb_ipc_channel *channel, int fd)
{
	int err;

	if (fd > VB_CHANNEL_FD_MASK)
		return -EMFILE;
	ipc->channel_serial = ipc->channel_serial % (UINT32_MAX >> VB_CHANNEL_FD_BITS) + 1;
	channel->name = ipc->channel_serial << VB_CHANNEL_FD_BITS | (uint32_t)fd;
	channel->fd = fd;
	err = vb_hub_client_publish(ipc->client, VB_NAME_OF_CHANNEL(channel->name), fd);
	if (err < 0)
		return err;
	vb_list_append(&ipc->channels, &channel->link);
	return 0;
}

void vb_ipc_remove_channel(struct vb_ipc *ipc, struct vb_ipc_channel *channel)
{
	vb_list_remove(&channel->link);
	vb_hub_client_withdraw(ipc->client, VB_NAME_OF_CHANNEL(channel->name));
}

/* The hub keeps names only for descriptors, so any will do. */
int vb_ipc_add_xrc_domain(struct vb_ipc *ipc, uint32_t domain)
{
	int err = vb_hub_client_publish(ipc->client, VB_NAME_OF_XRC_DOMAIN(domain),
					ipc->self.doorbell_fd);

	return VB_MIN(err, 0);
}

void vb_ipc_remove_xrc_domain(struct vb_ipc *ipc, uint32_t domain)
{
	vb_hub_client_withdraw(ipc->client, VB_NAME_OF_XRC_DOMAIN(domain));
}

bool vb_ipc_has_xrc_domain(struct vb_ipc *ipc, uint32_t domain)
{
	for (uint32_t slot = 0; slot < VB_SLOTS; slot++) {
		vb_process_id id = vb_load(&ipc->host->processes[slot].id);
		int fd = id ? vb_hub_client_fetch(ipc->client, id, VB_NAME_OF_XRC_DOMAIN(domain))
			    : -1;

		if (fd >= 0) {
			close(fd);
			return true;
		}
	}
	return false;
}
