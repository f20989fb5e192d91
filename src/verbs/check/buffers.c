#include "verbs/check/buffers.h"

#include "verbs/check/guard.h"

#include <inttypes.h>
#include <stdlib.h>

/* A range, and the segments that have exactly it, oldest first. */
struct vb_claim {
	struct vb_interval range;
	struct vb_list segments;
};

static struct vb_intervals claims;
static struct vb_list unused_claims;

void vb_buffers_reset(void)
{
	claims = (struct vb_intervals){ 0 };
	vb_list_init(&unused_claims);
}

/* Only the oldest can have a guard, since it loses that when a second comes. */
static struct vb_segment *oldest_on(const struct vb_interval *range)
{
	return vb_container_of(((const struct vb_claim *)range)->segments.next, struct vb_segment,
			       on_claim);
}

static struct vb_segment *newest_on(const struct vb_interval *range)
{
	return vb_container_of(((const struct vb_claim *)range)->segments.prev, struct vb_segment,
			       on_claim);
}

static struct vb_finding overlap_finding(enum vb_finding_kind kind, const struct vb_segment *other,
					 uint64_t addr, uint64_t length)
{
	uint64_t start = VB_MAX(addr, (uintptr_t)other->bytes);

	return (struct vb_finding){
		.kind = kind,
		.other = other->request->place,
		.other_label = "the other was posted at",
		.addr = start,
		.length = VB_MIN(addr + length, (uintptr_t)other->bytes + other->length) - start,
	};
}

/* Whether it is a bug shows when a message lands there. */
static void set_rival(const struct vb_segment *segment, const struct vb_segment *other)
{
	struct vb_check_request *request = segment->request;
	uint64_t start = VB_MAX((uintptr_t)segment->bytes, (uintptr_t)other->bytes);
	uint64_t end = VB_MIN((uintptr_t)segment->bytes + segment->length,
			      (uintptr_t)other->bytes + other->length);

	request->rival = other->request->place;
	request->rival_wr_id = other->request->wr_id;
	request->contested_addr = start;
	request->contested_length = end - start;
	request->contested_offset = start - (uintptr_t)segment->bytes;
	for (const struct vb_segment *before = request->segments; before != segment; before++)
		request->contested_offset += before->length;
}

/* The peer's address that a READ fills `addr` from. */
static uint64_t origin_of(const struct vb_segment *segment, uint64_t addr)
{
	const struct vb_check_request *read = segment->request;
	uint64_t origin = read->wr.wr.rdma.remote_addr + (addr - (uintptr_t)segment->bytes);

	for (const struct vb_segment *before = read->segments; before != segment; before++)
		origin += before->length;
	return origin;
}

/* Benchmarks read the same bytes again, and a READ of a word may be there only to flush. */
static bool report_rival_reads(const struct vb_segment *segment, const struct vb_segment *other)
{
	const struct vb_check_request *request = segment->request, *earlier = other->request;
	struct vb_finding finding = overlap_finding(VB_FINDING_POSTED_TWICE, other,
						    (uintptr_t)segment->bytes, segment->length);

	if (request->opcode != IBV_WR_RDMA_READ || earlier->opcode != IBV_WR_RDMA_READ ||
	    !earlier->held || request->wr_id == earlier->wr_id ||
	    request->length <= sizeof(uint64_t) ||
	    origin_of(segment, finding.addr) == origin_of(other, finding.addr))
		return false;
	vb_request_report(request, finding,
			  "a READ with wr_id %#" PRIx64
			  " has yet to bring other data to these bytes",
			  earlier->wr_id);
	return true;
}

static void judge_second_claim(struct vb_segment *segment, struct vb_segment *other)
{
	const struct vb_check_request *request = segment->request, *earlier = other->request;

	/* An unsignalled request stays with us long after the program may know that it is done. */
	if (earlier->qp && !earlier->held && !earlier->signaled)
		return;
	/* A program that gives both one wr_id cannot tell them apart, and does not mean to. */
	if (request->rq && earlier->rq && request->wr_id != earlier->wr_id) {
		set_rival(segment, other);
		set_rival(other, segment);
	}
	if ((request->probed && report_rival_reads(segment, other)) ||
	    vb_finding_repeats(VB_NOTE_SHARED_BUFFER, request->place))
		return;
	vb_request_report(request,
			  overlap_finding(VB_NOTE_SHARED_BUFFER, other, (uintptr_t)segment->bytes,
					  segment->length),
			  "the device is to write here for a %s with wr_id %#" PRIx64 " too",
			  vb_request_name(earlier), earlier->wr_id);
}

static struct vb_claim *new_claim(uint64_t start, uint64_t end)
{
	struct vb_list *node = vb_list_pop(&unused_claims);
	struct vb_claim *claim =
		node ? vb_container_of(node, struct vb_claim, segments) : malloc(sizeof(*claim));

	if (!claim)
		return NULL;
	claim->range.start = start;
	claim->range.end = end;
	vb_list_init(&claim->segments);
	vb_intervals_add(&claims, &claim->range);
	return claim;
}

static bool claim_segment(struct vb_segment *segment)
{
	uint64_t start = (uintptr_t)segment->bytes, end = start + segment->length;
	struct vb_claim *claim = NULL;
	int neighbours = 0;

	vb_intervals_for_each(range, &claims, start, end) {
		vb_guard_lift(oldest_on(range)->request);
		if (!neighbours++)
			judge_second_claim(segment, newest_on(range));
		if (range->start == start && range->end == end)
			claim = (struct vb_claim *)range;
		/* Whatever overlaps this claim lost its guard when the two met. */
		if (claim)
			break;
	}
	segment->claim = claim ? claim : new_claim(start, end);
	if (segment->claim)
		vb_list_append(&segment->claim->segments, &segment->on_claim);
	return segment->claim && !neighbours;
}

bool vb_buffers_claim(struct vb_check_request *request)
{
	bool alone = true;

	vb_for_each_segment(segment, request)
		if (segment->bytes)
			alone &= claim_segment(segment);
	return alone;
}

/* Only a request that we still hold is sure not to have brought its bytes. */
static void judge_early_source(const struct vb_check_request *request,
			       const struct vb_segment *sink, uint64_t addr, uint64_t length)
{
	const struct vb_check_request *fetch = sink->request;
	bool in_order = fetch->qp == request->qp && !(request->wr.send_flags & IBV_SEND_INLINE);

	if (!fetch->held || (in_order && request->qp->fenced_at > fetch->position))
		return;
	vb_request_report(
		request,
		overlap_finding(in_order ? VB_FINDING_MISSING_FENCE : VB_FINDING_EARLY_READ, sink,
				addr, length),
		"it sends bytes that a %s with wr_id %#" PRIx64 " has yet to bring%s",
		vb_request_name(fetch), fetch->wr_id, in_order ? ", and may pass it" : "");
}

bool vb_buffers_judge_source(const struct vb_check_request *request, const void *bytes,
			     uint64_t length)
{
	uint64_t addr = (uintptr_t)bytes;
	bool steady = true;

	vb_intervals_for_each(range, &claims, addr, addr + length) {
		const struct vb_segment *other = newest_on(range);

		if (other->request->qp)
			judge_early_source(request, other, addr, length);
		else if (steady && !vb_finding_repeats(VB_NOTE_SHARED_BUFFER, request->place))
			vb_request_report(
				request,
				overlap_finding(VB_NOTE_SHARED_BUFFER, other, addr, length),
				"it sends from a buffer that is posted for receiving");
		vb_guard_lift(oldest_on(range)->request);
		steady = false;
	}
	return steady;
}

void vb_buffers_lend(const void *bytes, uint64_t length)
{
	vb_intervals_for_each(range, &claims, (uintptr_t)bytes, (uintptr_t)bytes + length)
		if (oldest_on(range)->request->rq)
			vb_guard_lift(oldest_on(range)->request);
}

bool vb_buffers_are_claimed(uint64_t addr, uint64_t length)
{
	return vb_intervals_next(&claims, addr, addr + length, NULL) != NULL;
}

static bool requests_overlap(const struct vb_check_request *a, const struct vb_check_request *b)
{
	vb_for_each_segment(one, a)
		vb_for_each_segment(other, b)
			if (one->bytes && other->bytes &&
			    vb_ranges_overlap((uintptr_t)one->bytes, one->length,
					      (uintptr_t)other->bytes, other->length))
				return true;
	return false;
}

bool vb_buffers_are_being_sent(const struct vb_check_request *request)
{
	vb_list_for_each(node, &vb_checker.sends) {
		const struct vb_check_request *send =
			vb_container_of(node, struct vb_check_request, on_all);

		if (vb_opcode_carries(send->opcode) && requests_overlap(request, send))
			return true;
	}
	return false;
}

void vb_buffers_abandon(struct vb_check_request *request)
{
	vb_guard_lift(request);
	vb_request_drop_regions(request);
	vb_for_each_segment(segment, request) {
		struct vb_claim *claim = segment->claim;

		segment->bytes = NULL;
		segment->claim = NULL;
		if (!claim)
			continue;
		vb_list_remove(&segment->on_claim);
		if (vb_list_empty(&claim->segments)) {
			vb_intervals_remove(&claims, &claim->range);
			vb_list_append(unused_claims.next, &claim->segments);
		}
	}
}
