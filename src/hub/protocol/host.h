/* What a hub publishes to its clients, in one block of shared memory. Only the hub writes it. */
#pragma once

#include "core/queue_mem_ref.h"
#include "hub/protocol/config.h"

#define VB_VENDOR_ID 0x02fe00 /* a locally administered OUI */
#define VB_PART_ID 1
#define VB_GIDS 32
#define VB_SM_LID 1 /* a host's InfiniBand ports are one subnet */
/* Programs of one host may each name other devices. A set of ports fits in 32 bits. */
#define VB_MAX_PORTS 32
#define VB_MAX_HOST_ADDRESSES 256
#define VB_MAX_ATTACHMENTS 1024

/* A device's one port, by which the hub knows the device. Read it with vb_host_port. */
struct vb_port {
	uint64_t guid;			 /* big-endian; of the node and the port */
	uint8_t index;			 /* in vb_host.ports */
	char name[VB_DEVICE_NAME_BYTES]; /* for faults and observers; programs may differ */
	struct vb_addr address; /* the device's own; all zeroes while its interface lacks it */
	bool up;
	bool pinned;	   /* what it sends to other hosts must leave by its interface */
	bool absent;	   /* its interface has been deleted */
	uint32_t removals; /* how often that has happened */
	enum ibv_mtu active_mtu;
	uint16_t lid;		  /* 0 unless InfiniBand */
	char netdev[IF_NAMESIZE]; /* "lo" without --netdev */
	unsigned ifindex, link_mtu;
	uint32_t gid_count; /* none is in use from here on; one whose address went is all zeroes */
	struct vb_addr gids[VB_GIDS];
	uint16_t pkey_count;
	uint16_t pkeys[16];
};

/* A process has a slot for each device that it has open. */
struct vb_host_process {
	_Atomic vb_process_id id; /* 0 once it has gone */
	bool wire;		  /* it runs with --wire, so its peers must use the wire too */
	uint8_t port;		  /* the index of its device's */
};

/* A QP in a multicast group. */
struct vb_attachment {
	struct vb_addr group;
	_Atomic uint32_t qpn; /* 0 if the entry is free; written last */
};

struct vb_host {
	uint64_t identity; /* tells this hub from every other */

	/* Slot 0 is the hub's, for QP 1; slot 255 would hold the multicast QP number. */
	struct vb_host_process processes[VB_SLOTS];

	/* After changing either, the hub rings every client's doorbell. */
	_Atomic uint32_t departures;
	_Atomic uint32_t port_version; /* odd while `ports` is being written */
	_Atomic uint32_t port_count;
	struct vb_port ports[VB_MAX_PORTS];
	_Atomic uint32_t address_count;
	struct vb_addr
		addresses[VB_MAX_HOST_ADDRESSES]; /* of all interfaces, but link-local ones */
	_Atomic uint32_t census;		  /* see nldev.h */
	_Atomic uint32_t faults_version;	  /* changes with the fabric's state */

	_Atomic uint32_t attachments_used; /* no entry from here on is in use */
	struct vb_attachment attachments[VB_MAX_ATTACHMENTS];

	/* Written by clients. */
	_Atomic uint32_t handles; /* the next to be given to a verbs object */
	struct vb_atomic_lock atomic_locks[VB_ATOMIC_LOCKS];
};

static inline bool vb_host_alive(const struct vb_host *host, vb_process_id id)
{
	return vb_load(&host->processes[vb_process_slot(id)].id) == id;
}

/* IBV_DEVICE_*. */
uint32_t vb_device_cap_flags(enum vb_kind kind);

/* Takes a consistent copy. */
void vb_host_port(const struct vb_host *host, unsigned index, struct vb_port *port);

/* The index of the port that has `addr` as its own address, or else as a GID; -1 if none has. */
int vb_host_find_port(const struct vb_host *host, const struct vb_addr *addr);

/*
 * Whether what a port sends to `dest` must leave by its interface. The kernel delivers to one of
 * the machine's other interfaces only if it may choose the way itself.
 */
bool vb_host_pins(const struct vb_host *host, const struct vb_port *port,
		  const struct vb_addr *dest);

/* Whether `addr` is one of the port's GIDs. */
bool vb_port_has_gid(const struct vb_port *port, const struct vb_addr *addr);

/*
 * Maps another process's queue memory for reading; munmap `*size` bytes afterwards. NULL if its
 * owner has not set it up, or if its tables do not lie inside it.
 */
const struct vb_queue_mem *vb_observe_queue_mem(int queue_mem_fd, size_t *size);
