#include "ipc/peer.h"

#include "transport/shm/pd_peers.h"
#include "transport/shm/xrc_forward.h"
#include "util/log.h"
#include "util/memfd.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct vb_shm_peer *peer_of(struct vb_view *view)
{
	return view->context;
}

/* Unlike close, no cancellation point: callers hold a QP's lock. */
static void close_now(int fd)
{
	syscall(SYS_close, fd);
}

static bool is_alive(struct vb_view *view, vb_process_id process)
{
	return vb_host_alive(peer_of(view)->shm->host, process);
}

static void ring_doorbell(struct vb_view *view)
{
	vb_eventfd_signal(peer_of(view)->doorbell_fd);
}

/* With no descriptor to spare, say, the owner is asked to signal its channel itself. */
static void leave_signal(struct vb_shm_peer *peer, uint32_t name)
{
	for (size_t i = 0; i < VB_LOST_SIGNALS; i++) {
		uint32_t none = 0;

		if (atomic_compare_exchange_strong(&peer->block->lost_signals[i], &none, name))
			break;
	}
	ring_doorbell(&peer->view);
}

static void signal_channel(struct vb_view *view, uint32_t name)
{
	struct vb_shm_peer *peer = peer_of(view);
	size_t index = name % VB_PEER_CHANNELS;

	if (peer->is_self) {
		vb_eventfd_signal((int)(name & VB_CHANNEL_FD_MASK));
		return;
	}
	pthread_mutex_lock(&peer->lock);
	if (peer->channels[index].name != name) {
		int fd;

		if (peer->channels[index].name)
			close_now(peer->channels[index].fd);
		fd = vb_link_fetch(peer->shm->link, peer->id, VB_NAME_OF_CHANNEL(name));
		peer->channels[index].name = fd < 0 ? 0 : name;
		peer->channels[index].fd = fd;
	}
	if (peer->channels[index].name)
		vb_eventfd_signal(peer->channels[index].fd);
	else
		leave_signal(peer, name);
	pthread_mutex_unlock(&peer->lock);
}

static vb_time read_clock(struct vb_view *view VB_UNUSED)
{
	return vb_now();
}

static const struct vb_view_ops peer_view_ops = {
	.alive = is_alive,
	.wake_owner = ring_doorbell,
	.signal_channel = signal_channel,
	.now = read_clock,
	.relay = vb_relay_call,
	.send_errand = vb_partners_run,
};

void vb_shm_peer_init(struct vb_shm_peer *peer, struct vb_shm *shm, struct vb_segment *segment,
		      int doorbell_fd)
{
	*peer = (struct vb_shm_peer){
		.view = { segment, shm->hca->view.self, &peer_view_ops, shm->host->atomic_locks,
			  peer, NULL },
		.shm = shm,
		.block = vb_segment_at(segment, segment->transport),
		.id = segment->owner,
		.references = 1,
		.doorbell_fd = doorbell_fd,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	vb_list_init(&peer->ringed);
	vb_list_init(&peer->starved);
}

static struct vb_segment *map_segment(int fd, vb_process_id owner)
{
	struct vb_segment *segment;
	struct stat status;

	if (fstat(fd, &status) < 0 || (size_t)status.st_size < sizeof(*segment))
		return NULL;
	segment = vb_memfd_map(fd, (uint64_t)status.st_size);
	if (!segment) {
		vb_fail(errno, "cannot map the queues of another process");
		return NULL;
	}
	/* Pairs with the release in vb_shm_open: the rest of the segment is then laid out. */
	if (__atomic_load_n(&segment->transport, __ATOMIC_ACQUIRE) && segment->owner == owner)
		return segment;
	munmap(segment, (size_t)status.st_size);
	return NULL;
}

static struct vb_shm_peer *attach(struct vb_shm *shm, uint32_t slot)
{
	struct vb_peer_info info;
	struct vb_segment *segment;
	struct vb_shm_peer *peer;
	uint64_t namespace = shm->self.block->pid_namespace;

	if (vb_link_find_peer(shm->link, slot, &info) < 0)
		return NULL;
	peer = malloc(sizeof(*peer));
	segment = peer ? map_segment(info.segment_fd, info.id) : NULL;
	close_now(info.segment_fd);
	if (!segment) {
		close_now(info.doorbell_fd);
		free(peer);
		return NULL;
	}
	vb_shm_peer_init(peer, shm, segment, info.doorbell_fd);
	/* In another PID namespace, its thread's id would name a stranger. */
	vb_store(&peer->cross_copy, namespace && peer->block->pid_namespace == namespace);
	return peer;
}

struct vb_shm_peer *vb_shm_peer_get(struct vb_shm *shm, uint32_t slot)
{
	vb_process_id id = vb_load(&shm->host->processes[slot].id);
	struct vb_shm_peer *peer, *stale = NULL;

	if (slot == vb_process_slot(shm->self.id)) {
		atomic_fetch_add(&shm->self.references, 1);
		return &shm->self;
	}
	if (!id)
		return NULL;
	pthread_mutex_lock(&shm->peers_lock);
	peer = shm->peers[slot];
	if (!peer || peer->id != id) {
		stale = peer;
		peer = shm->peers[slot] = attach(shm, slot);
	}
	if (peer && vb_shm_peer_alive(peer))
		atomic_fetch_add(&peer->references, 1);
	else
		peer = NULL;
	pthread_mutex_unlock(&shm->peers_lock);
	vb_shm_peer_put(stale);
	return peer;
}

struct vb_shm_peer *vb_shm_peer_of(struct vb_shm *shm, vb_process_id process)
{
	struct vb_shm_peer *peer = vb_host_alive(shm->host, process) && process
					   ? vb_shm_peer_get(shm, vb_process_slot(process))
					   : NULL;

	if (!peer || peer->id == process)
		return peer;
	vb_shm_peer_put(peer);
	return NULL;
}

static void put_mapping(struct vb_mapping *mapping)
{
	if (!mapping || atomic_fetch_sub(&mapping->references, 1) != 1)
		return;
	if (mapping->base)
		munmap(mapping->base, mapping->length);
	free(mapping);
}

void vb_shm_peer_close_descriptors(struct vb_shm_peer *peer)
{
	for (size_t i = 0; i < VB_PEER_CHANNELS; i++) {
		if (peer->channels[i].name)
			close_now(peer->channels[i].fd);
	}
	close_now(peer->doorbell_fd);
}

void vb_shm_peer_put(struct vb_shm_peer *peer)
{
	if (!peer || atomic_fetch_sub(&peer->references, 1) != 1 || peer->is_self)
		return;
	for (size_t i = 0; i < VB_EXTENTS; i++)
		put_mapping(peer->mappings[i]);
	vb_shm_peer_close_descriptors(peer);
	munmap(peer->view.segment, peer->view.segment->size);
	pthread_mutex_destroy(&peer->lock);
	free(peer);
}

void vb_shm_peers_prune(struct vb_shm *shm, bool all)
{
	pthread_mutex_lock(&shm->peers_lock);
	for (size_t slot = 0; slot < VB_SLOTS; slot++) {
		if (shm->peers[slot] && (all || !vb_shm_peer_alive(shm->peers[slot]))) {
			vb_shm_peer_put(shm->peers[slot]);
			shm->peers[slot] = NULL;
		}
	}
	pthread_mutex_unlock(&shm->peers_lock);
}

void vb_shm_route_clear(struct vb_shm_route *route)
{
	for (size_t i = 0; i < VB_LEN(route->mappings); i++)
		put_mapping(route->mappings[i]);
	vb_shm_peer_put(route->peer);
	*route = (struct vb_shm_route){ .changes = route->changes + 1 };
}

VB_COLD struct vb_shm_peer *vb_route_find(struct vb_shm *shm, struct vb_shm_route *route,
					  uint32_t qpn)
{
	vb_shm_route_clear(route);
	route->peer = vb_shm_peer_get(shm, vb_qpn_slot(qpn));
	return route->peer;
}

/* A failure is remembered, so that the slower way is not slowed further by asking again. */
static struct vb_mapping *map_extent(struct vb_shm_peer *peer, uint32_t id)
{
	const struct vb_extent_shared *extent = &peer->view.segment->extents[id % VB_EXTENTS];
	struct vb_mapping *mapping = malloc(sizeof(*mapping));
	int fd;

	if (!mapping)
		return NULL;
	*mapping = (struct vb_mapping){ 1, id, extent->addr, extent->length, NULL };
	fd = vb_link_fetch(peer->shm->link, peer->id, VB_NAME_OF_EXTENT(id));
	if (fd < 0)
		return mapping;
	if (vb_extent_is_live(peer->view.segment, id))
		mapping->base = vb_memfd_map(fd, mapping->length);
	close_now(fd);
	return mapping;
}

VB_COLD const struct vb_mapping *vb_route_map(struct vb_shm_route *route, uint32_t extent)
{
	struct vb_shm_peer *peer = route->peer;
	struct vb_mapping **ours = &route->mappings[extent % VB_LEN(route->mappings)];
	struct vb_mapping **common = &peer->mappings[extent % VB_EXTENTS];

	pthread_mutex_lock(&peer->lock);
	if (!*common || (*common)->id != extent) {
		put_mapping(*common);
		*common = map_extent(peer, extent);
	}
	put_mapping(*ours);
	route->changes++;
	*ours = *common;
	if (*ours)
		atomic_fetch_add(&(*ours)->references, 1);
	pthread_mutex_unlock(&peer->lock);
	return *ours;
}
