/*
 * Feeds a connection manager datagrams, with an owner's calls and the passing of time in between.
 * The input is a run of steps: two bytes that steer, then up to a datagram.
 */
#include "cm/cm.h"
#include "cm/ip.h"
#include "lib/fuzz.h"
#include "util/bytes.h"

#include <stdlib.h>

#define OWNED 4
#define ATTRIBUTE_AT 16
#define IDS_AT 24

static struct vb_cm manager;
static struct vb_cm_conn *owned[OWNED];
static const struct vb_cm_route route = { .remote.bytes = { 1 } };

static void send_mad(struct vb_cm *cm VB_UNUSED, const struct vb_cm_route *to VB_UNUSED,
		     const uint8_t *mad)
{
	struct vb_cm_msg msg;

	if (!vb_cm_parse(&msg, mad, VB_CM_MAD_BYTES))
		abort();
}

static bool on_request(struct vb_cm_conn *conn, const struct vb_cm_msg *msg,
		       struct vb_cm_msg *refusal)
{
	struct vb_cm_conn **slot = &owned[msg->local_id % OWNED];
	struct vb_cm_ip ip;

	refusal->reason =
		vb_cm_ip_read(msg, &ip) ? VB_CM_CONSUMER_REJECT : VB_CM_INVALID_SERVICE_ID;
	if (*slot)
		return false;
	*slot = conn;
	conn->owner = slot;
	return true;
}

static void on_event(struct vb_cm_conn *conn, enum vb_cm_event event VB_UNUSED,
		     const struct vb_cm_msg *msg VB_UNUSED)
{
	if (*(struct vb_cm_conn **)conn->owner != conn)
		abort();
}

static void act(struct vb_cm_conn **slot, unsigned choice, vb_time now)
{
	struct vb_cm_msg msg = { .kind = choice & 1 ? VB_CM_REQ : VB_CM_SIDR_REQ };

	if (!*slot) {
		*slot = choice < 4 ? vb_cm_create(&manager, &route) : NULL;
		if (!*slot)
			return;
		(*slot)->owner = slot;
		vb_cm_connect(*slot, &msg, now);
	} else if (choice < 2) {
		if (vb_cm_confirm(*slot) < 0)
			vb_cm_accept(*slot, &msg, now);
	} else if (choice == 2) {
		vb_cm_reject(*slot, &msg, now);
	} else if (choice == 3) {
		vb_cm_disconnect(*slot, now);
	} else if (choice == 4) {
		vb_cm_release(*slot, now);
		*slot = NULL;
	}
}

/* Gives a datagram a valid header, and the IDs of `conn`, which no fuzzer would guess. */
static void aim(uint8_t *mad, const struct vb_cm_conn *conn)
{
	enum vb_cm_kind kind = VB_CM_REQ + mad[ATTRIBUTE_AT + 1] % 9;

	vb_put_be32(mad, 0x01070203);
	vb_put_be16(mad + ATTRIBUTE_AT, kind);
	if (!conn)
		return;
	vb_put_be32(mad + IDS_AT, kind == VB_CM_SIDR_REP ? conn->local_id : conn->remote_id);
	vb_put_be32(mad + IDS_AT + 4, conn->local_id);
}

static void run_until(struct vb_timers *timers, vb_time end)
{
	while (timers->root && vb_timers_next(timers) <= end)
		vb_timers_run(timers, vb_timers_next(timers));
}

static size_t step(const uint8_t *data, size_t size, vb_time *now)
{
	struct vb_cm_conn **slot = &owned[data[0] % OWNED];
	size_t length = VB_MIN(size - 2, data[1] & 0x80 ? VB_CM_MAD_BYTES : 40);
	uint8_t mad[VB_CM_MAD_BYTES] = { 0 };

	act(slot, data[0] / OWNED % 8, *now);
	vb_cm_receive(&manager, &route, data + 2, length, *now);
	memcpy(mad, data + 2, length);
	aim(mad, *slot);
	vb_cm_receive(&manager, &route, mad, sizeof(mad), *now);
	*now += VB_US << data[1] % 28;
	run_until(manager.timers, *now);
	return 2 + length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct vb_cm_ops ops = { send_mad, on_request, on_event };
	static struct vb_timers timers;
	vb_time now = 0;

	if (!manager.ops) {
		manager.ops = &ops;
		manager.timers = &timers;
		vb_cm_init(&manager);
	}
	manager.random.state = 1;
	manager.spent_until = 0;
	for (size_t at = 0; at + 2 <= size;)
		at += step(data + at, size - at, &now);
	for (size_t i = 0; i < OWNED; i++)
		act(&owned[i], 4, now);
	run_until(&timers, VB_NEVER);
	if (manager.connections || manager.pending || manager.leaving || manager.orphan_count)
		abort();
	return 0;
}
