#include "world.h"

#include "check.h"

#include <stdlib.h>

#define LATENCY (10 * VB_US)

struct datagram {
	struct vb_timer arrival;
	struct vb_list link;
	struct host *to;
	struct vb_cm_route route;
	size_t size;
	uint8_t mad[VB_CM_MAD_BYTES];
};

static struct host *host_of(struct vb_cm *cm)
{
	return vb_container_of(cm, struct host, cm);
}

static bool happens(struct world *world, double probability)
{
	return vb_random_unit(&world->random) < probability;
}

static void arrive(struct vb_timer *timer, vb_time now)
{
	struct datagram *datagram = vb_container_of(timer, struct datagram, arrival);
	struct host *host = datagram->to;

	vb_list_remove(&datagram->link);
	host->world->fates[vb_cm_receive(&host->cm, &datagram->route, datagram->mad, datagram->size,
					 now)]++;
	free(datagram);
}

/* The ICRC stops other damage from getting this far; the fuzzer covers that. */
static void damage(struct world *world, struct datagram *datagram)
{
	uint64_t choice = vb_random_next(&world->random);

	if (choice & 1)
		datagram->size = (choice >> 1) % VB_CM_MAD_BYTES;
	else
		datagram->mad[(choice >> 1) % 4] ^= 1 << (choice >> 8) % 8;
}

static void launch(struct host *from, const struct vb_cm_route *route, const uint8_t *mad)
{
	struct world *world = from->world;
	struct datagram *datagram = malloc(sizeof(*datagram));

	if (!datagram)
		abort();
	*datagram = (struct datagram){
		.arrival.fire = arrive,
		.to = from == &world->client ? &world->server : &world->client,
		.route = { .local = route->remote, .remote = route->local },
		.size = VB_CM_MAD_BYTES,
	};
	memcpy(datagram->mad, mad, VB_CM_MAD_BYTES);
	if (happens(world, world->corruption))
		damage(world, datagram);
	vb_list_append(&world->in_flight, &datagram->link);
	world->last_arrival = VB_MAX(world->now + LATENCY, world->last_arrival + 1);
	vb_timer_set(&world->timers, &datagram->arrival,
		     world->last_arrival +
			     (vb_time)vb_random_below(&world->random, world->jitter + 1));
}

static void send_mad(struct vb_cm *cm, const struct vb_cm_route *route, const uint8_t *mad)
{
	struct world *world = host_of(cm)->world;
	struct vb_cm_msg msg;

	assert_true(vb_cm_parse(&msg, mad, VB_CM_MAD_BYTES));
	world->sent[msg.kind]++;
	if (world->drop_next[msg.kind]) {
		world->drop_next[msg.kind]--;
		return;
	}
	if (!happens(world, world->loss))
		launch(host_of(cm), route, mad);
	if (happens(world, world->duplication))
		launch(host_of(cm), route, mad);
}

static bool on_request(struct vb_cm_conn *conn, const struct vb_cm_msg *msg,
		       struct vb_cm_msg *refusal)
{
	struct host *host = host_of(conn->cm);
	struct end *end;

	refusal->reason = VB_CM_INVALID_SERVICE_ID;
	if (!host->listening || msg->service_id >= MAX_CONNECTIONS)
		return host->listening;
	end = &host->ends[msg->service_id];
	/* A second request for one service is counted, and refused. */
	if (end->requests++) {
		refusal->reason = VB_CM_CONSUMER_REJECT;
		return false;
	}
	end->conn = conn;
	end->heard = *msg;
	conn->owner = end;
	return true;
}

static void on_event(struct vb_cm_conn *conn, enum vb_cm_event event, const struct vb_cm_msg *msg)
{
	struct end *end = conn->owner;

	assert_ptr_equal(end->conn, conn);
	assert_true(end->event_count < MAX_EVENTS);
	end->events[end->event_count++] = event;
	end->last_event_at = host_of(conn->cm)->world->now;
	if (msg)
		end->heard = *msg;
}

static void host_start(struct host *host)
{
	static const struct vb_cm_ops ops = { send_mad, on_request, on_event };

	memset(&host->cm, 0, sizeof(host->cm));
	memset(host->ends, 0, sizeof(host->ends));
	host->cm.ops = &ops;
	host->cm.timers = &host->world->timers;
	host->cm.random.state = vb_random_next(&host->world->random);
	host->listening = true;
	vb_cm_init(&host->cm);
}

void host_restart(struct host *host)
{
	vb_cm_fini(&host->cm);
	host_start(host);
}

struct world *world_create(uint64_t seed)
{
	struct world *world = calloc(1, sizeof(*world));

	if (!world)
		abort();
	world->random.state = seed;
	vb_list_init(&world->in_flight);
	world->client.world = world->server.world = world;
	vb_addr_parse(&world->client.addr, "192.0.2.1");
	vb_addr_parse(&world->server.addr, "192.0.2.2");
	host_start(&world->client);
	host_start(&world->server);
	return world;
}

void world_destroy(struct world *world)
{
	vb_cm_fini(&world->client.cm);
	vb_cm_fini(&world->server.cm);
	vb_list_for_each_safe(node, &world->in_flight)
		free(vb_container_of(node, struct datagram, link));
	free(world);
}

void world_run(struct world *world, vb_time duration)
{
	vb_time end = world->now + duration;

	while (vb_timers_next(&world->timers) <= end) {
		world->now = vb_timers_next(&world->timers);
		vb_timers_run(&world->timers, world->now);
	}
	world->now = end;
}

struct end *world_connect(struct world *world, unsigned index, enum vb_cm_kind kind)
{
	struct vb_cm_route route = { .local = world->client.addr, .remote = world->server.addr };
	struct end *end = &world->client.ends[index];
	struct vb_cm_msg msg = { .kind = kind,
				 .service_id = index,
				 .qpn = 0x100 + index,
				 .ack_timeout = 17,
				 .private_data = { index } };

	end->conn = vb_cm_create(&world->client.cm, &route);
	if (!end->conn)
		abort();
	end->conn->owner = end;
	end->conn->patient = world->patient;
	vb_cm_connect(end->conn, &msg, world->now);
	return end;
}

int world_accept(struct world *world, unsigned index)
{
	struct vb_cm_msg msg = { .qpn = 0x200 + index, .private_data = { 0x80 + index } };

	return vb_cm_accept(world->server.ends[index].conn, &msg, world->now);
}

void end_release(struct world *world, struct end *end)
{
	if (end->conn)
		vb_cm_release(end->conn, world->now);
	end->conn = NULL;
}

unsigned end_count(const struct end *end, enum vb_cm_event event)
{
	unsigned count = 0;

	for (unsigned i = 0; i < end->event_count; i++)
		count += end->events[i] == event;
	return count;
}
