#include "verbs/check/request.h"

#include "verbs/check/quarantine.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* A tag is a request's address, with its generation in the bits that addresses leave free. */
#define GENERATION_SHIFT 48

#define SPARE_COPIES 64
#define LARGEST_SPARE (4 << 20)
#define MOST_SPARE_BYTES (16 << 20)
#define MOST_COPIED_BYTES (UINT64_C(512) << 20)

/* Requests are never freed, so that a completion which comes late finds a newer generation. */
static struct {
	struct vb_list unused;
	uint64_t copied_bytes;
	size_t spare_count, spare_bytes;
	void *spares[SPARE_COPIES];
} pool;

void vb_requests_reset(void)
{
	pool = (__typeof__(pool)){ 0 };
	vb_list_init(&pool.unused);
}

static bool make_room(struct vb_check_request *request, uint32_t count)
{
	void *room = malloc(count * (sizeof(struct vb_segment) + sizeof(struct ibv_sge)));

	if (!room)
		return false;
	free(request->segments);
	request->segments = room;
	request->sges = (struct ibv_sge *)(request->segments + count);
	request->segment_room = count;
	return true;
}

struct vb_check_request *vb_request_new(unsigned opcode, uint64_t wr_id, uint32_t sge_count,
					struct vb_place *place)
{
	struct vb_list *node = vb_list_pop(&pool.unused);
	struct vb_check_request *request =
		node ? vb_request_on_queue(node) : calloc(1, sizeof(*request));

	if (!request)
		return NULL;
	vb_list_init(&request->on_queue);
	vb_list_init(&request->on_all);
	request->opcode = (uint8_t)opcode;
	request->signaled = request->held = request->probed = false;
	request->segment_count = 0;
	request->wr_id = wr_id;
	request->length = 0;
	request->place = place;
	request->qp = NULL;
	request->rq = NULL;
	if (VB_MAX(sge_count, 1) <= request->segment_room ||
	    make_room(request, VB_MAX(sge_count, 1)))
		return request;
	vb_request_free(request);
	return NULL;
}

void vb_request_free(struct vb_check_request *request)
{
	vb_request_drop_copy(request);
	vb_list_remove(&request->on_queue);
	vb_list_remove(&request->on_all);
	request->generation++;
	/* At the front, since it is in the cache. */
	vb_list_append(pool.unused.next, &request->on_queue);
}

VB_COLD static void check_lost_memory(struct vb_segment *segment)
{
	struct vb_finding finding = { .other_label = "given up at",
				      .addr = (uintptr_t)segment->bytes,
				      .length = segment->length };
	const struct vb_region_hole *hole =
		vb_region_hole_at(segment->region, finding.addr, finding.length);

	finding.kind = hole ? VB_FINDING_STALE_KEY : VB_FINDING_USE_AFTER_FREE;
	finding.other = hole ? hole->place : vb_quarantine_find(finding.addr, finding.length);
	if (!finding.other)
		return;
	vb_request_report(segment->request, finding, "key %#x is used after %s of its memory%s",
			  segment->region->key, hole ? hole->call : "free",
			  hole ? ", so a NIC would use the old pages" : "");
	segment->region->users--;
	segment->region = NULL;
	segment->bytes = NULL;
}

void vb_request_locate(struct vb_check_request *request, const struct ibv_pd *pd,
		       const struct ibv_sge *sges, uint32_t count)
{
	bool writing = !vb_opcode_carries(request->opcode);

	request->segment_count = count;
	for (uint32_t i = 0; i < count; i++) {
		request->sges[i] = sges[i];
		request->length += sges[i].length;
	}
	for (uint32_t i = 0; i < count; i++) {
		struct vb_check_region *region =
			sges[i].length ? vb_regions_find(pd, &sges[i], writing) : NULL;
		struct vb_segment *segment = &request->segments[i];

		*segment =
			(struct vb_segment){ NULL, sges[i].length, region, request, NULL, { 0 } };
		if (!region)
			continue;
		segment->bytes = vb_pointer(region->range.start + (sges[i].addr - region->iova));
		region->users++;
		if (vb_unlikely(region->hole_count || region->had_freeing))
			check_lost_memory(segment);
	}
}

void vb_request_drop_regions(struct vb_check_request *request)
{
	vb_for_each_segment(segment, request) {
		if (segment->region)
			segment->region->users--;
		segment->region = NULL;
	}
}

/* Spares save malloc from giving large blocks back to the kernel after each request. */
static void *take_block(size_t length)
{
	while (pool.spare_count) {
		void *spare = pool.spares[--pool.spare_count];

		pool.spare_bytes -= malloc_usable_size(spare);
		if (malloc_usable_size(spare) >= length && malloc_usable_size(spare) / 4 <= length)
			return spare;
		free(spare);
	}
	return malloc(length);
}

bool vb_request_take_copy(struct vb_check_request *request, enum vb_copy_use use)
{
	if (request->length <= VB_SMALL_COPY)
		request->copy = request->small_copy;
	else if (use == VB_COPY_INLINE || pool.copied_bytes + request->length <= MOST_COPIED_BYTES)
		request->copy = take_block(request->length);
	if (!request->copy)
		return false;
	request->copy_use = (uint8_t)use;
	pool.copied_bytes += request->length;
	if (request->qp)
		vb_checker.held_bytes += request->length;
	return true;
}

static void give_block(void *block)
{
	size_t size = malloc_usable_size(block);

	if (pool.spare_count == SPARE_COPIES || size > LARGEST_SPARE ||
	    pool.spare_bytes + size > MOST_SPARE_BYTES) {
		free(block);
		return;
	}
	pool.spares[pool.spare_count++] = block;
	pool.spare_bytes += size;
}

void vb_request_drop_copy(struct vb_check_request *request)
{
	if (!request->copy)
		return;
	pool.copied_bytes -= request->length;
	if (request->qp)
		vb_checker.held_bytes -= request->length;
	if (request->copy != request->small_copy)
		give_block(request->copy);
	request->copy = NULL;
	request->copy_use = VB_COPY_UNUSED;
}

uint64_t vb_request_tag(const struct vb_check_request *request)
{
	return (uintptr_t)request | (uint64_t)request->generation << GENERATION_SHIFT;
}

struct vb_check_request *vb_request_of_tag(uint64_t tag)
{
	struct vb_check_request *request = vb_pointer(tag % (UINT64_C(1) << GENERATION_SHIFT));

	return request && request->generation == tag >> GENERATION_SHIFT ? request : NULL;
}

const char *vb_request_name(const struct vb_check_request *request)
{
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "WRITE",
		[IBV_WR_RDMA_WRITE_WITH_IMM] = "WRITE with immediate",
		[IBV_WR_SEND] = "SEND",
		[IBV_WR_SEND_WITH_IMM] = "SEND with immediate",
		[IBV_WR_RDMA_READ] = "READ",
		[IBV_WR_ATOMIC_CMP_AND_SWP] = "compare-and-swap",
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = "fetch-and-add",
		[IBV_WR_LOCAL_INV] = "local invalidate",
		[IBV_WR_BIND_MW] = "bind",
		[IBV_WR_SEND_WITH_INV] = "SEND with invalidate",
		[VB_WR_FLUSH] = "FLUSH",
		[VB_WR_ATOMIC_WRITE] = "ATOMIC WRITE",
	};

	if (request->rq)
		return "receive";
	return request->opcode < VB_LEN(names) && names[request->opcode] ? names[request->opcode]
									 : "request";
}

void vb_request_report(const struct vb_check_request *request, struct vb_finding finding,
		       const char *format, ...)
{
	const struct ibv_qp *qp = request->qp ? request->qp->ibv : request->rq->qp;
	va_list args;

	if (vb_finding_repeats(finding.kind, request->place))
		return;
	finding.place = request->place;
	finding.place_label = "posted at";
	if (qp)
		finding.qpn = qp->qp_num;
	finding.request = vb_request_name(request);
	finding.wr_id = request->wr_id;
	finding.request_length = request->length;
	if (!finding.length && request->segment_count) {
		finding.addr = request->sges[0].addr;
		finding.length = request->sges[0].length;
	}
	va_start(args, format);
	vsnprintf(finding.text, sizeof(finding.text), format, args);
	va_end(args);
	vb_finding_report(&finding);
}

/* Programs often give up the buffers of their last receives. It is a bug once a message comes. */
VB_COLD static void judge_lost(const struct vb_check_request *request, struct ibv_wc *wc)
{
	if (wc->status != IBV_WC_LOC_PROT_ERR && !vb_bytes_placed(wc))
		return;
	if (request->lost_kind != VB_FINDING_MEMORY_IN_USE)
		wc->status = IBV_WC_LOC_PROT_ERR;
	vb_request_report(request,
			  (struct vb_finding){ .kind = request->lost_kind,
					       .other = request->lost_at,
					       .other_label = "given up at",
					       .qpn = wc->qp_num },
			  "a message came for this receive after %s had taken its buffer",
			  request->lost_to);
}

void vb_request_judge_arrival(const struct vb_check_request *request, struct ibv_wc *wc)
{
	if (vb_unlikely(request->lost_at))
		judge_lost(request, wc);
	if (vb_unlikely(request->rival) && vb_bytes_placed(wc) > request->contested_offset)
		vb_request_report(
			request,
			(struct vb_finding){ .kind = VB_FINDING_POSTED_TWICE,
					     .other = request->rival,
					     .other_label = "the other was posted at",
					     .qpn = wc->qp_num,
					     .addr = request->contested_addr,
					     .length = request->contested_length },
			"a message landed in bytes that were also given to the receive with "
			"wr_id %#" PRIx64,
			request->rival_wr_id);
}

void vb_request_demand(const struct vb_check_request *request, struct vb_check_cq *cq)
{
	if (vb_likely(++cq->demand <= (uint32_t)cq->ibv->cqe) || cq->ignores_overrun)
		return;
	vb_request_report(request,
			  (struct vb_finding){ .kind = VB_FINDING_CQ_TOO_SMALL,
					       .other = cq->record.created_at,
					       .other_label = "the CQ was made at" },
			  "%u requests may now complete into a CQ of %d entries", cq->demand,
			  cq->ibv->cqe);
}
