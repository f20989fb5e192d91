#include "hub/protocol/host.h"

#include "util/spin.h"

#include <sys/mman.h>
#include <sys/stat.h>

/* A hub that died while writing must not hang us; the link reports its death. */
#define PATIENCE_US 1000000

uint32_t vb_device_cap_flags(enum vb_kind kind)
{
	uint32_t flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
			 IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_MEM_WINDOW |
			 IBV_DEVICE_MEM_WINDOW_TYPE_2B;

	if (kind != VB_KIND_IWARP)
		flags |= IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC;
	if (kind == VB_KIND_IB)
		flags |= IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR;
	return flags;
}

void vb_host_port(const struct vb_host *host, unsigned index, struct vb_port *port)
{
	uint32_t rounds = 0, slept = 0;

	do {
		/* Pairs with the release that ends the hub's write. */
		uint32_t version = vb_load_acquire(&host->port_version);

		*port = host->ports[index];
		atomic_thread_fence(memory_order_acquire);
		if (version % 2 == 0 && vb_load(&host->port_version) == version)
			return;
		slept = vb_backoff(&rounds);
	} while (slept < PATIENCE_US);
}

bool vb_port_has_gid(const struct vb_port *port, const struct vb_addr *addr)
{
	for (uint32_t i = 0; i < port->gid_count; i++)
		if (vb_addr_equal(&port->gids[i], addr))
			return !vb_addr_is_any(addr);
	return false;
}

int vb_host_find_port(const struct vb_host *host, const struct vb_addr *addr)
{
	int found = -1;

	for (int i = (int)vb_load_acquire(&host->port_count) - 1; i >= 0; i--) {
		if (vb_addr_equal(&host->ports[i].address, addr) && !vb_addr_is_any(addr))
			return i;
		if (vb_port_has_gid(&host->ports[i], addr))
			found = i;
	}
	return found;
}

bool vb_host_pins(const struct vb_host *host, const struct vb_port *port,
		  const struct vb_addr *dest)
{
	uint32_t count = vb_load_acquire(&host->address_count);

	if (!port->pinned || vb_addr_is_loopback(dest))
		return false;
	for (uint32_t i = 0; i < count; i++)
		if (vb_addr_equal(&host->addresses[i], dest))
			return false;
	return true;
}

static bool table_fits(vb_offset start, uint32_t used, uint32_t slots, size_t entry, size_t size)
{
	return start && used <= slots && (size_t)start * VB_CACHE_LINE + slots * entry <= size;
}

const struct vb_queue_mem *vb_observe_queue_mem(int queue_mem_fd, size_t *size)
{
	struct vb_queue_mem *queue_mem;
	struct stat status;

	if (fstat(queue_mem_fd, &status) < 0 || (size_t)status.st_size < sizeof(*queue_mem))
		return NULL;
	*size = (size_t)status.st_size;
	queue_mem = mmap(NULL, *size, PROT_READ, MAP_SHARED | MAP_NORESERVE, queue_mem_fd, 0);
	if (queue_mem == MAP_FAILED)
		return NULL;
	if (table_fits(queue_mem->qps, vb_load(&queue_mem->qps_used), queue_mem->qp_slots,
		       sizeof(struct vb_qp_shared), *size) &&
	    table_fits(queue_mem->keys, vb_load(&queue_mem->keys_used), queue_mem->key_slots,
		       sizeof(struct vb_key), *size))
		return queue_mem;
	munmap(queue_mem, *size);
	return NULL;
}
