#include "sim/sim.h"

#include "core/events.h"
#include "util/bytes.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define QUEUE_MEM_BYTES (1 << 20)
#define FIRST_ADDRESS 0x0a000001

/* A healthy fabric: 100 Gbit/s from each host, and the latency of two NICs and three switches. */
#define BYTES_PER_US 12500
#define FRAMING_BYTES 66
#define LATENCY (5 * VB_US)

static struct vb_sim_host *host_of_hca(struct vb_hca *hca)
{
	return vb_container_of(hca, struct vb_sim_host, hca);
}

static struct vb_sim_host *host_of_view(struct vb_queue_mem_ref *mem_ref)
{
	return host_of_hca(vb_container_of(mem_ref, struct vb_hca, mem_ref));
}

static void stir(struct vb_sim_host *host)
{
	if (vb_list_empty(&host->stirred))
		vb_list_append(&host->sim->stirred, &host->stirred);
}

static bool alive(struct vb_queue_mem_ref *mem_ref VB_UNUSED, vb_process_id process VB_UNUSED)
{
	return true;
}

static void wake_owner(struct vb_queue_mem_ref *mem_ref)
{
	host_of_view(mem_ref)->needs_attention = true;
	stir(host_of_view(mem_ref));
}

static void signal_channel(struct vb_queue_mem_ref *mem_ref, uint32_t channel VB_UNUSED)
{
	stir(host_of_view(mem_ref));
}

static vb_time virtual_now(struct vb_queue_mem_ref *mem_ref)
{
	return host_of_view(mem_ref)->sim->now;
}

static int connect_qp(struct vb_hca *hca, struct vb_qp *qp)
{
	return vb_roce_connect(&host_of_hca(hca)->roce, qp);
}

static int resolve(struct vb_hca *hca, const struct ibv_ah_attr *attr VB_UNUSED,
		   struct vb_path *path)
{
	path->source = host_of_hca(hca)->address;
	return 0;
}

static void failed(struct vb_hca *hca, struct vb_qp *qp VB_UNUSED,
		   enum ibv_wc_status status VB_UNUSED)
{
	stir(host_of_hca(hca));
}

static void transmit(struct vb_roce *roce, const struct vb_tx_packet *tx)
{
	struct vb_sim_host *host = vb_container_of(roce, struct vb_sim_host, roce);
	struct vb_sim *sim = host->sim;
	struct vb_envelope envelope = { .source = tx->flow.source,
					.dest = tx->flow.dest,
					.source_port = tx->flow.source_port,
					.traffic_class = tx->flow.traffic_class,
					.hop_limit = tx->flow.hop_limit };
	uint8_t bytes[VB_MAX_PACKET_BYTES];
	struct vb_fault_action action;

	vb_tx_packet_write(tx, 0, bytes);
	/* The ICRC stands for the whole packet. */
	sim->digest = vb_mix64(sim->digest + (uint64_t)sim->now) ^
		      vb_get_be32(bytes + tx->length - VB_ICRC_BYTES);
	host->sending_until = VB_MAX(host->sending_until, sim->now) +
			      (tx->length + FRAMING_BYTES) * VB_US / BYTES_PER_US;

	vb_fault_filter_admit(&host->filter, &envelope, bytes, tx->length, host->sending_until,
			      &action);
	vb_fault_filter_hold(&host->filter, &envelope, bytes, tx->length,
			     host->sending_until + LATENCY, &action);
	if (action.copies)
		return;
	vb_hca_count(&host->hca, VB_COUNTER_FAULT_DROPS, 1);
	if (sim->ops->lost)
		sim->ops->lost(sim, tx);
}

static void deliver(struct vb_fault_filter *filter, const struct vb_envelope *envelope,
		    uint8_t *bytes, uint32_t length, vb_time now)
{
	struct vb_sim *sim = vb_container_of(filter, struct vb_sim_host, filter)->sim;
	struct vb_sim_host *host = vb_sim_find_host(sim, &envelope->dest);
	struct vb_packet packet = { .flow = { .source = envelope->source,
					      .dest = envelope->dest,
					      .source_port = envelope->source_port,
					      .traffic_class = envelope->traffic_class,
					      .hop_limit = envelope->hop_limit },
				    .bytes = bytes,
				    .length = length };

	if (!host)
		return;
	vb_roce_receive(&host->roce, &packet, now);
	vb_roce_run(&host->roce, now);
	stir(host);
}

/* Pages cost nothing until they are touched. NULL on failure. */
static void *map_zeroes(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static int start_host(struct vb_sim *sim, uint32_t index)
{
	static const struct vb_queue_mem_ref_ops ref_ops = { .alive = alive,
							     .wake_owner = wake_owner,
							     .signal_channel = signal_channel,
							     .now = virtual_now };
	static const struct vb_hca_ops hca_ops = { .connect = connect_qp,
						   .resolve = resolve,
						   .failed = failed };
	static const struct vb_roce_io_ops roce_ops = { .send = transmit };
	struct vb_sim_host *host = &sim->hosts[index];
	uint8_t ipv4[4];

	vb_put_be32(ipv4, FIRST_ADDRESS + index);
	host->address = vb_addr_from_ipv4(ipv4);
	vb_list_init(&host->stirred);
	host->filter = (struct vb_fault_filter){ .fabric = sim->fabric,
						 .timers = &sim->timers,
						 .release = deliver };

	host->hca.mem_ref = (struct vb_queue_mem_ref){ .queue_mem = map_zeroes(QUEUE_MEM_BYTES),
						       .self = 0x101,
						       .ops = &ref_ops,
						       .atomic_locks = sim->atomic_locks };
	host->hca.ops = &hca_ops;
	host->hca.random.state = vb_mix64(vb_mix64(sim->fabric->plan.seed) + index);
	if (!host->hca.mem_ref.queue_mem || vb_hca_init(&host->hca, QUEUE_MEM_BYTES))
		return -ENOMEM;
	vb_pd_init(&host->pd, &host->hca, 1);

	host->roce.hca = &host->hca;
	host->roce.timers = &sim->timers;
	host->roce.ops = &roce_ops;
	host->roce.strict = sim->strict;
	vb_roce_init(&host->roce);
	host->sim = sim;
	return 0;
}

int vb_sim_init(struct vb_sim *sim, const struct vb_plan *plan)
{
	struct vb_fabric_shared *shared;
	int err = 0;

	/* Not 0, which the transport may take for "never". */
	sim->now = VB_SECOND;
	vb_list_init(&sim->stirred);
	sim->fabric = calloc(1, sizeof(*sim->fabric));
	sim->hosts = calloc(sim->host_count, sizeof(*sim->hosts));
	shared = sim->fabric && sim->hosts ? map_zeroes(sizeof(*shared)) : NULL;
	if (!shared)
		return -ENOMEM;
	vb_fabric_format(shared, plan);
	vb_fabric_init(sim->fabric, shared);
	vb_fabric_start(sim->fabric, sim->now);
	for (uint32_t i = 0; i < sim->host_count && !err; i++)
		err = start_host(sim, i);
	return err;
}

void vb_sim_fini(struct vb_sim *sim)
{
	for (uint32_t i = 0; sim->hosts && i < sim->host_count; i++) {
		struct vb_sim_host *host = &sim->hosts[i];

		if (host->sim) {
			vb_roce_fini(&host->roce);
			vb_fault_filter_fini(&host->filter);
			vb_hca_fini(&host->hca);
		}
		if (host->hca.mem_ref.queue_mem)
			munmap(host->hca.mem_ref.queue_mem, QUEUE_MEM_BYTES);
	}
	if (sim->fabric && sim->fabric->shared)
		munmap(sim->fabric->shared, sizeof(*sim->fabric->shared));
	free(sim->fabric);
	free(sim->hosts);
}

bool vb_sim_step(struct vb_sim *sim)
{
	vb_time next = vb_timers_next(&sim->timers);
	struct vb_list *node;

	if (vb_list_empty(&sim->stirred)) {
		if (next == VB_NEVER)
			return false;
		sim->now = VB_MAX(sim->now, next);
		vb_timers_run(&sim->timers, sim->now);
	}
	while ((node = vb_list_pop(&sim->stirred))) {
		struct vb_sim_host *host = vb_container_of(node, struct vb_sim_host, stirred);

		if (host->needs_attention) {
			host->needs_attention = false;
			vb_hca_process_events(&host->hca);
		}
		sim->ops->stirred(sim, host);
	}
	return true;
}

struct vb_sim_host *vb_sim_find_host(struct vb_sim *sim, const struct vb_addr *address)
{
	uint32_t index = vb_get_be32(address->bytes + 12) - FIRST_ADDRESS;

	return vb_addr_is_ipv4(address) && index < sim->host_count ? &sim->hosts[index] : NULL;
}

void vb_sim_count(const struct vb_sim *sim, uint64_t totals[VB_COUNTER_COUNT])
{
	memset(totals, 0, VB_COUNTER_COUNT * sizeof(totals[0]));
	for (uint32_t i = 0; i < sim->host_count; i++)
		vb_queue_mem_sum_counters(sim->hosts[i].hca.mem_ref.queue_mem, totals);
}
