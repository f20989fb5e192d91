#include "ipc/peer_channels.h"

#include "ipc/peer.h"
#include "util/memfd.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Of the descriptors that the program may open, we keep at most one in so many. */
#define SHARE_OF_DESCRIPTORS 4

struct vb_peer_channel {
	uint32_t name; /* 0 if none is kept */
	int fd;
};

static atomic_uint kept;

/* Unlike close, no cancellation point: callers hold a QP's lock. */
static void close_fetched(int fd)
{
	syscall(SYS_close, fd);
}

static void drop(struct vb_peer_channel *entry)
{
	if (!entry->name)
		return;
	close_fetched(entry->fd);
	entry->name = 0;
	atomic_fetch_sub(&kept, 1);
}

static bool grow(struct vb_peer_channels *channels, uint32_t index)
{
	uint32_t size = (uint32_t)vb_pow2_ceil(index + 1);
	struct vb_peer_channel *entries = reallocarray(channels->entries, size, sizeof(*entries));

	if (!entries)
		return false;
	memset(entries + channels->size, 0, (size - channels->size) * sizeof(*entries));
	*channels = (struct vb_peer_channels){ entries, size };
	return true;
}

static bool keep(struct vb_peer_channels *channels, uint32_t name, int fd)
{
	uint32_t index = name & VB_CHANNEL_FD_MASK;
	struct rlimit files;

	if (index >= channels->size && !grow(channels, index))
		return false;
	/* Its owner has destroyed the channel that had this number before. */
	drop(&channels->entries[index]);
	if (getrlimit(RLIMIT_NOFILE, &files) < 0 ||
	    vb_load(&kept) >= files.rlim_cur / SHARE_OF_DESCRIPTORS)
		return false;
	atomic_fetch_add(&kept, 1);
	channels->entries[index] = (struct vb_peer_channel){ name, fd };
	return true;
}

static VB_COLD bool fetch_and_signal(struct vb_peer *peer, uint32_t name)
{
	int fd = vb_hub_client_fetch(peer->ipc->client, peer->id, VB_NAME_OF_CHANNEL(name));

	if (fd < 0)
		return false;
	vb_eventfd_signal(fd);
	if (!keep(&peer->channels, name, fd))
		close_fetched(fd);
	return true;
}

bool vb_peer_channels_signal(struct vb_peer *peer, uint32_t name)
{
	const struct vb_peer_channels *channels = &peer->channels;
	uint32_t index = name & VB_CHANNEL_FD_MASK;

	if (index >= channels->size || channels->entries[index].name != name)
		return fetch_and_signal(peer, name);
	vb_eventfd_signal(channels->entries[index].fd);
	return true;
}

void vb_peer_channels_close(struct vb_peer_channels *channels)
{
	for (uint32_t i = 0; i < channels->size; i++)
		drop(&channels->entries[i]);
	free(channels->entries);
	*channels = (struct vb_peer_channels){ 0 };
}
