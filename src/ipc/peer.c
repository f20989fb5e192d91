#include "ipc/peer.h"

#include "ipc/mappings.h"
#include "util/log.h"
#include "util/memfd.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct vb_peer *peer_of(struct vb_queue_mem_ref *mem_ref)
{
	return mem_ref->context;
}

/* Unlike close, no cancellation point: callers hold a QP's lock. */
static void close_now(int fd)
{
	syscall(SYS_close, fd);
}

static bool is_alive(struct vb_queue_mem_ref *mem_ref, vb_process_id process)
{
	return vb_host_alive(peer_of(mem_ref)->ipc->host, process);
}

static void ring_doorbell(struct vb_queue_mem_ref *mem_ref)
{
	vb_eventfd_signal(peer_of(mem_ref)->doorbell_fd);
}

/* With no descriptor to spare, say, the owner is asked to signal its channel itself. */
static void leave_signal(struct vb_peer *peer, uint32_t name)
{
	for (size_t i = 0; i < VB_LOST_SIGNALS; i++) {
		uint32_t none = 0;

		if (atomic_compare_exchange_strong(&peer->block->lost_signals[i], &none, name))
			break;
	}
	ring_doorbell(&peer->mem_ref);
}

static void signal_channel(struct vb_queue_mem_ref *mem_ref, uint32_t name)
{
	struct vb_peer *peer = peer_of(mem_ref);

	if (peer->is_self) {
		vb_eventfd_signal((int)(name & VB_CHANNEL_FD_MASK));
		return;
	}
	pthread_mutex_lock(&peer->lock);
	if (!vb_peer_channels_signal(peer, name))
		leave_signal(peer, name);
	pthread_mutex_unlock(&peer->lock);
}

static vb_time read_clock(struct vb_queue_mem_ref *mem_ref VB_UNUSED)
{
	return vb_now();
}

const struct vb_queue_mem_ref_ops vb_peer_ref_ops = {
	.alive = is_alive,
	.wake_owner = ring_doorbell,
	.signal_channel = signal_channel,
	.now = read_clock,
};

void vb_peer_init(struct vb_peer *peer, struct vb_ipc *ipc, struct vb_queue_mem *queue_mem,
		  int doorbell_fd)
{
	*peer = (struct vb_peer){
		.mem_ref = { queue_mem, ipc->hca->mem_ref.self, &ipc->ref_ops,
			     ipc->host->atomic_locks, peer, NULL },
		.ipc = ipc,
		.block = vb_queue_mem_at(queue_mem, queue_mem->transport),
		.id = queue_mem->owner,
		.references = 1,
		.doorbell_fd = doorbell_fd,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	vb_list_init(&peer->ringed);
	vb_list_init(&peer->starved);
}

static struct vb_queue_mem *map_queue_mem(int fd, vb_process_id owner)
{
	struct vb_queue_mem *queue_mem;
	struct stat status;

	if (fstat(fd, &status) < 0 || (size_t)status.st_size < sizeof(*queue_mem))
		return NULL;
	queue_mem = vb_memfd_map(fd, (uint64_t)status.st_size);
	if (!queue_mem) {
		vb_fail(errno, "cannot map the queues of another process");
		return NULL;
	}
	/* Pairs with the release in vb_ipc_open: the rest of the queue memory is then laid out. */
	if (__atomic_load_n(&queue_mem->transport, __ATOMIC_ACQUIRE) && queue_mem->owner == owner)
		return queue_mem;
	munmap(queue_mem, (size_t)status.st_size);
	return NULL;
}

static struct vb_peer *attach(struct vb_ipc *ipc, uint32_t slot)
{
	struct vb_peer_info info;
	struct vb_queue_mem *queue_mem;
	struct vb_peer *peer;
	uint64_t namespace = ipc->self.block->pid_namespace;

	if (vb_hub_client_find_peer(ipc->client, slot, &info) < 0)
		return NULL;
	peer = malloc(sizeof(*peer));
	queue_mem = peer ? map_queue_mem(info.queue_mem_fd, info.id) : NULL;
	close_now(info.queue_mem_fd);
	if (!queue_mem) {
		close_now(info.doorbell_fd);
		free(peer);
		return NULL;
	}
	vb_peer_init(peer, ipc, queue_mem, info.doorbell_fd);
	/* In another PID namespace, its thread's id would name a stranger. */
	vb_store(&peer->cross_copy, namespace && peer->block->pid_namespace == namespace);
	return peer;
}

struct vb_peer *vb_peer_get(struct vb_ipc *ipc, uint32_t slot)
{
	vb_process_id id = vb_load(&ipc->host->processes[slot].id);
	struct vb_peer *peer, *stale = NULL;

	if (slot == vb_process_slot(ipc->self.id)) {
		atomic_fetch_add(&ipc->self.references, 1);
		return &ipc->self;
	}
	if (!id)
		return NULL;
	pthread_mutex_lock(&ipc->peers_lock);
	peer = ipc->peers[slot];
	if (!peer || peer->id != id) {
		stale = peer;
		peer = ipc->peers[slot] = attach(ipc, slot);
	}
	if (peer && vb_peer_alive(peer))
		atomic_fetch_add(&peer->references, 1);
	else
		peer = NULL;
	pthread_mutex_unlock(&ipc->peers_lock);
	vb_peer_put(stale);
	return peer;
}

struct vb_peer *vb_peer_of(struct vb_ipc *ipc, vb_process_id process)
{
	struct vb_peer *peer = vb_host_alive(ipc->host, process) && process
				       ? vb_peer_get(ipc, vb_process_slot(process))
				       : NULL;

	if (!peer || peer->id == process)
		return peer;
	vb_peer_put(peer);
	return NULL;
}

void vb_peer_close_descriptors(struct vb_peer *peer)
{
	vb_peer_channels_close(&peer->channels);
	close_now(peer->doorbell_fd);
}

void vb_peer_put(struct vb_peer *peer)
{
	if (!peer || atomic_fetch_sub(&peer->references, 1) != 1 || peer->is_self)
		return;
	vb_mappings_free(peer);
	vb_peer_close_descriptors(peer);
	munmap(peer->mem_ref.queue_mem, peer->mem_ref.queue_mem->size);
	pthread_mutex_destroy(&peer->lock);
	free(peer);
}

void vb_peers_prune(struct vb_ipc *ipc, bool all)
{
	pthread_mutex_lock(&ipc->peers_lock);
	for (size_t slot = 0; slot < VB_SLOTS; slot++) {
		if (ipc->peers[slot] && (all || !vb_peer_alive(ipc->peers[slot]))) {
			vb_peer_put(ipc->peers[slot]);
			ipc->peers[slot] = NULL;
		}
	}
	pthread_mutex_unlock(&ipc->peers_lock);
}

void vb_peer_route_clear(struct vb_peer_route *route)
{
	vb_peer_put(route->peer);
	*route = (struct vb_peer_route){ .changes = route->changes + 1 };
}

VB_COLD struct vb_peer *vb_peer_route_find(struct vb_ipc *ipc, struct vb_peer_route *route,
					   uint32_t qpn)
{
	vb_peer_route_clear(route);
	route->peer = vb_peer_get(ipc, vb_qpn_slot(qpn));
	return route->peer;
}
