#include "verbs/check/lifetime.h"

#include "verbs/check/backlog.h"
#include "verbs/check/buffers.h"
#include "verbs/check/quarantine.h"
#include "verbs/check/receive.h"
#include "verbs/check/schedule.h"

static struct vb_check_request *request_on_all(struct vb_list *node)
{
	return vb_container_of(node, struct vb_check_request, on_all);
}

/*
 * Only a request that we still hold is sure to be unfinished: of any other the program may have
 * heard from its peer. On a QP that has failed, it will be flushed and touch nothing.
 */
static bool is_pending(const struct vb_check_request *request)
{
	return request->held && vb_check_qp_state(request->qp->ibv) == IBV_QPS_RTS;
}

static bool uses_region(const struct vb_check_request *request,
			const struct vb_check_region *region)
{
	vb_for_each_segment(segment, request)
		if (segment->region == region)
			return true;
	return false;
}

/* Messages that have come for the region are not lost with it. */
static void land_arrivals(const struct vb_check_region *region)
{
	vb_list_for_each(node, &vb_checker.records) {
		struct vb_check_cq *cq = vb_container_of(node, struct vb_check_cq, record.link);

		if (cq->record.type != VB_CHECK_CQ)
			continue;
		vb_backlog_drain(cq);
		for (uint32_t i = 0; i < cq->count; i++) {
			struct ibv_wc *wc = &vb_backlog_at(cq, i)->wc;
			struct vb_check_request *request = vb_request_of_tag(wc->wr_id);

			if (request && request->rq && uses_region(request, region))
				vb_receive_land(request, wc);
		}
	}
}

void vb_lifetime_judge_region(struct vb_check_region *region, const char *verb)
{
	if (!region->users)
		return;
	vb_list_for_each(node, &vb_checker.sends) {
		struct vb_check_request *request = request_on_all(node);

		if (!uses_region(request, region))
			continue;
		if (is_pending(request))
			vb_request_report(
				request,
				(struct vb_finding){ .kind = VB_FINDING_REGION_IN_USE,
						     .other = vb_place_here(),
						     .other_label = "given up at" },
				"%s of key %#x came before the device had used the buffer", verb,
				region->key);
		vb_schedule_release(request->qp);
	}
	if (region->users)
		land_arrivals(region);
}

void vb_lifetime_replace_region(struct vb_check_region *old, struct vb_check_region *now)
{
	old->was_changed = true;
	if (!now || !old->users || now->range.start - now->iova != old->range.start - old->iova)
		return;
	vb_list_for_each(node, &vb_checker.receives) {
		struct vb_check_request *request = request_on_all(node);

		for (uint32_t i = 0; i < request->segment_count; i++) {
			if (request->segments[i].region != old ||
			    vb_regions_find(request->rq->pd, &request->sges[i], true) != now)
				continue;
			request->segments[i].region = now;
			now->users++;
			old->users--;
		}
	}
}

void vb_lifetime_end_region(struct vb_check_region *region)
{
	struct vb_list *lists[] = { &vb_checker.sends, &vb_checker.receives };

	for (size_t i = 0; i < VB_LEN(lists); i++)
		for (struct vb_list *node = lists[i]->next; region->users && node != lists[i];
		     node = node->next) {
			struct vb_check_request *request = request_on_all(node);

			if (!uses_region(request, region))
				continue;
			if (request->rq) {
				request->lost_at = vb_place_here();
				request->lost_to =
					region->was_changed ? "ibv_rereg_mr" : "ibv_dereg_mr";
				request->lost_kind = region->was_changed ? VB_NOTE_DANGLING_KEY
									 : VB_FINDING_REGION_IN_USE;
			}
			vb_buffers_abandon(request);
		}
	if (region->had_freeing)
		vb_quarantine_verify(region->range.start, region->range.end);
	vb_regions_remove(region);
}

void vb_lifetime_judge_ah(const struct ibv_ah *ah)
{
	vb_list_for_each_safe(node, &vb_checker.holding) {
		struct vb_check_qp *qp = vb_container_of(node, struct vb_check_qp, on_holding);
		struct vb_check_request *request = qp->ibv->qp_type == IBV_QPT_UD ? qp->held : NULL;

		while (request && request->wr.wr.ud.ah != ah)
			request = vb_request_next(request);
		/* Of a datagram that is not signalled, the program has no way to hear. */
		if (request && is_pending(request))
			vb_request_report(
				request,
				(struct vb_finding){ .kind = request->signaled
								     ? VB_FINDING_AH_IN_USE
								     : VB_NOTE_UNFINISHED,
						     .other = vb_place_here(),
						     .other_label = "destroyed at" },
				"its address handle was destroyed before the device had sent it");
		if (request)
			vb_schedule_release(qp);
	}
}

static const struct vb_segment *segment_in(const struct vb_check_request *request,
					   const struct vb_region_hole *hole)
{
	vb_for_each_segment(segment, request)
		if (segment->bytes && vb_ranges_overlap((uintptr_t)segment->bytes, segment->length,
							hole->addr, hole->length))
			return segment;
	return NULL;
}

static bool can_receive(const struct vb_check_rq *rq)
{
	return rq->qp ? vb_check_qp_state(rq->qp) != IBV_QPS_ERR : rq->qp_count != 0;
}

static void judge_request_memory(struct vb_check_request *request,
				 const struct vb_region_hole *hole)
{
	const struct vb_segment *segment = segment_in(request, hole);

	if (!segment)
		return;
	if (request->rq) {
		request->lost_at = hole->place;
		request->lost_to = hole->call;
		request->lost_kind = VB_FINDING_MEMORY_IN_USE;
	}
	if (request->rq ? can_receive(request->rq) : is_pending(request))
		vb_request_report(
			request,
			(struct vb_finding){ .kind = request->rq ? VB_NOTE_DANGLING_KEY
								 : VB_FINDING_MEMORY_IN_USE,
					     .other = hole->place,
					     .other_label = "given up at",
					     .addr = (uintptr_t)segment->bytes,
					     .length = segment->length },
			"%s took the buffer while the device could still %s it", hole->call,
			vb_opcode_carries(request->opcode) ? "read" : "write to");
	if (request->held)
		vb_schedule_release(request->qp);
	vb_buffers_abandon(request);
}

void vb_lifetime_judge_memory(const struct vb_region_hole *hole)
{
	vb_list_for_each(node, &vb_checker.sends)
		judge_request_memory(request_on_all(node), hole);
	if (!vb_buffers_are_claimed(hole->addr, hole->length))
		return;
	/* A message that has come already did so in time. */
	vb_backlog_drain_all();
	vb_list_for_each(node, &vb_checker.receives)
		judge_request_memory(request_on_all(node), hole);
}

void vb_lifetime_note_unfinished(const struct vb_check_qp *qp, const char *what)
{
	if (qp->held && is_pending(qp->held))
		vb_request_report(
			qp->held, (struct vb_finding){ .kind = VB_NOTE_UNFINISHED },
			"%s before the device had begun this request, so it may never arrive",
			what);
}

static bool continues_a_loop(const struct vb_check_request *request)
{
	const struct vb_check_qp *qp = request->qp;

	return request->place->awaited ||
	       (qp->last_done.length && qp->last_done.length == request->length &&
		qp->last_done.opcode == request->opcode && qp->last_done.wr_id == request->wr_id);
}

void vb_lifetime_judge_qp(struct vb_check_qp *qp, const char *what)
{
	/*
	 * Who sends unreliably is ready for the loss, and so is a loop that has waited for many
	 * requests and then cuts the rest short.
	 */
	if (!vb_type_is_reliable(qp->ibv->qp_type) || (qp->held && continues_a_loop(qp->held)))
		vb_lifetime_note_unfinished(qp, what);
	else if (qp->held && is_pending(qp->held))
		vb_request_report(
			qp->held,
			(struct vb_finding){ .kind = VB_FINDING_QP_IN_USE,
					     .other = vb_place_here(),
					     .other_label = "given up at" },
			"%s before the device had begun this request, so it may never arrive",
			what);
	vb_schedule_release(qp);
}
