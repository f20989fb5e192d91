#include "verbs/check/guard.h"

#include "verbs/check/poison.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Fewer bytes of poison in a row may be the program's own. */
#define SHORTEST_POISON 4
#define LARGEST_POISONED (16 << 20)

static bool is_touchable(const struct vb_check_request *request)
{
	vb_for_each_segment(segment, request)
		if (segment->length && !segment->bytes)
			return false;
	return request->length != 0;
}

static void save(struct vb_check_request *request)
{
	uint8_t *copy = request->copy;

	vb_for_each_segment(segment, request)
		if (segment->bytes)
			copy = mempcpy(copy, segment->bytes, segment->length);
}

void vb_guard_source(struct vb_check_request *request)
{
	if (is_touchable(request) && vb_request_take_copy(request, VB_COPY_SNAPSHOT))
		save(request);
}

bool vb_guard_agree(const struct vb_check_request *a, const struct vb_check_request *b)
{
	bool agree;

	vb_valgrind_set_quiet(true);
	agree = memcmp(a->copy, b->copy, a->length) == 0;
	vb_valgrind_set_quiet(false);
	return agree;
}

static void set_hidden(struct vb_check_request *request, bool hidden)
{
	if (request->hidden == hidden)
		return;
	request->hidden = hidden;
	vb_for_each_segment(segment, request)
		if (segment->bytes)
			vb_poison_hide(segment->bytes, segment->length, hidden);
}

/*
 * Many programs post a receive for a WRITE with immediate data on the very bytes that it writes.
 * Putting old bytes back would race with the peer there.
 */
static bool peers_may_use(const struct vb_check_request *request)
{
	const uint32_t remote = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;

	vb_for_each_segment(segment, request)
		if (segment->region && (segment->region->access & remote))
			return true;
	return false;
}

bool vb_guard_sink(struct vb_check_request *request)
{
	bool poisons = !request->rq || !peers_may_use(request);

	if (!is_touchable(request) || request->length > LARGEST_POISONED ||
	    !vb_request_take_copy(request, poisons ? VB_COPY_DISPLACED : VB_COPY_SNAPSHOT))
		return false;
	save(request);
	vb_for_each_segment(segment, request)
		if (poisons && segment->bytes)
			memset(segment->bytes, VB_POISON, segment->length);
	set_hidden(request, true);
	return true;
}

/* `expected` is NULL for poison. */
static bool is_intact(const uint8_t *bytes, const uint8_t *expected, size_t length)
{
	return expected ? memcmp(bytes, expected, length) == 0 : vb_poison_is_intact(bytes, length);
}

/* A flag or a count of credits ends the buffer, which is written again as soon as that changes. */
static bool is_overwritten(const struct vb_check_request *request, uint64_t first_changed)
{
	return request->opcode == IBV_WR_RDMA_WRITE &&
	       (request->place->rewrites ||
		(first_changed + sizeof(uint64_t) >= request->length && vb_request_next(request) &&
		 vb_requests_write_alike(request, vb_request_next(request))));
}

VB_COLD static void report_change(const struct vb_check_request *request, const uint8_t *bytes,
				  const uint8_t *expected, size_t length, size_t offset)
{
	bool sends = vb_opcode_carries(request->opcode);
	enum vb_finding_kind kind =
		sends ? VB_FINDING_SEND_BUFFER_CHANGED : VB_FINDING_RECEIVE_BUFFER_CHANGED;
	size_t first = 0, last = length - 1;

	while (first < last && bytes[first] == (expected ? expected[first] : VB_POISON))
		first++;
	while (first < last && bytes[last] == (expected ? expected[last] : VB_POISON))
		last--;
	if (is_overwritten(request, offset + first))
		kind = VB_NOTE_SHARED_BUFFER;
	vb_request_report(request,
			  (struct vb_finding){ .kind = kind,
					       .addr = (uintptr_t)bytes + first,
					       .length = last - first + 1 },
			  "the buffer changed at offset %zu %s", offset + first,
			  sends ? "before the device had read it"
				: "while it was the device's to fill");
}

static void compare(const struct vb_check_request *request, uint64_t length)
{
	uint64_t offset = 0;

	vb_for_each_segment(segment, request) {
		size_t part = offset < length ? VB_MIN(segment->length, length - offset) : 0;
		const uint8_t *expected =
			request->copy_use == VB_COPY_SNAPSHOT ? request->copy + offset : NULL;

		if (part && segment->bytes && !is_intact(segment->bytes, expected, part)) {
			report_change(request, segment->bytes, expected, part, offset);
			return;
		}
		offset += segment->length;
	}
}

static void restore(uint8_t *bytes, const uint8_t *old, size_t length)
{
	if (is_intact(bytes, NULL, length)) {
		memcpy(bytes, old, length);
		return;
	}
	for (size_t start = 0, end = 0; start < length; start = ++end) {
		while (end < length && bytes[end] == VB_POISON)
			end++;
		if (end - start >= SHORTEST_POISON || start == 0 || end == length)
			memcpy(bytes + start, old + start, end - start);
	}
}

static void lift(struct vb_check_request *request)
{
	const uint8_t *old = request->copy;

	vb_for_each_segment(segment, request) {
		if (segment->bytes && request->copy_use == VB_COPY_DISPLACED)
			restore(segment->bytes, old, segment->length);
		old += segment->length;
	}
	vb_request_drop_copy(request);
}

static bool is_guarded(const struct vb_check_request *request)
{
	return request->copy_use >= VB_COPY_SNAPSHOT;
}

void vb_guard_verify(struct vb_check_request *request, uint64_t length)
{
	if (!is_guarded(request))
		return;
	set_hidden(request, false);
	/* Programs send padding that they never set. */
	vb_valgrind_set_quiet(true);
	compare(request, length);
	lift(request);
	vb_valgrind_set_quiet(false);
}

/* Memory can go in ways that we do not hear of, such as a raw system call. */
static bool is_mapped(const struct vb_segment *segment)
{
	uintptr_t start = vb_align_down((uintptr_t)segment->bytes, (uint64_t)getpagesize());

	return syscall(SYS_msync, start, (uintptr_t)segment->bytes + segment->length - start,
		       MS_ASYNC) == 0;
}

void vb_guard_lift(struct vb_check_request *request)
{
	if (!is_guarded(request))
		return;
	set_hidden(request, false);
	vb_valgrind_set_quiet(true);
	vb_for_each_segment(segment, request)
		if (request->copy_use == VB_COPY_DISPLACED && segment->bytes && !is_mapped(segment))
			segment->bytes = NULL;
	lift(request);
	vb_valgrind_set_quiet(false);
}

void vb_guard_scatter(const struct vb_check_request *request, const uint8_t *data, uint64_t length)
{
	vb_for_each_segment(segment, request) {
		size_t part = VB_MIN(segment->length, length);

		if (segment->bytes) {
			memcpy(segment->bytes, data, part);
			vb_valgrind_set_accessible(segment->bytes, part, true);
		}
		data += part;
		length -= part;
	}
}
