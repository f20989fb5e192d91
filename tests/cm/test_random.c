/*
 * Owners that act at random, over a network that loses, repeats, reorders and damages datagrams.
 * VB_SEED=N runs one seed.
 */
#include "check.h"
#include "world.h"

#include <inttypes.h>
#include <stdlib.h>

#define SEEDS 2500
#define STEPS 150
#define LONGER_THAN_ANY_TIMEOUT (200 * VB_SECOND)

static uint64_t seed;

#define require(condition)                                                                         \
	do {                                                                                       \
		if (!(condition))                                                                  \
			fail_msg("seed %" PRIu64 ": %s", seed, #condition);                        \
	} while (0)

static enum vb_cm_kind kind_of(unsigned index)
{
	return index % 4 == 3 ? VB_CM_SIDR_REQ : VB_CM_REQ;
}

static void make_network_hostile(struct world *world)
{
	world->loss = 0.3 * vb_random_unit(&world->random);
	world->duplication = 0.3 * vb_random_unit(&world->random);
	world->corruption = 0.1 * vb_random_unit(&world->random);
	world->jitter = (vb_time)vb_random_below(&world->random, 300 * VB_MS);
}

/* Does what a willing owner would do next. */
static void cooperate(struct world *world, struct end *end, unsigned index)
{
	if (!end->conn)
		return;
	if (end->conn->state == VB_CM_AWAIT_ACCEPT || end->conn->state == VB_CM_AWAIT_SIDR_ANSWER)
		require(world_accept(world, index) == 0);
	else if (end->conn->state == VB_CM_AWAIT_CONFIRM)
		require(vb_cm_confirm(end->conn) == 0);
	else if (end->conn->state == VB_CM_AWAIT_DISCONNECT)
		vb_cm_disconnect(end->conn, world->now);
}

static void cooperate_for(struct world *world, vb_time duration)
{
	for (vb_time step = 10 * VB_MS; duration > 0; duration -= step, step += step / 8) {
		world_run(world, step);
		for (unsigned i = 0; i < MAX_CONNECTIONS; i++) {
			cooperate(world, &world->client.ends[i], i);
			cooperate(world, &world->server.ends[i], i);
		}
	}
}

static void act_at_random(struct world *world)
{
	unsigned index = vb_random_below(&world->random, MAX_CONNECTIONS);
	struct host *host = vb_random_below(&world->random, 2) ? &world->client : &world->server;
	struct end *end = &host->ends[index];
	unsigned choice = vb_random_below(&world->random, 20);

	if (!end->conn)
		return;
	if (choice == 0)
		end_release(world, end);
	else if (choice == 1)
		vb_cm_reject(end->conn, &(struct vb_cm_msg){ .reason = VB_CM_CONSUMER_REJECT },
			     world->now);
	else if (choice < 5)
		vb_cm_disconnect(end->conn, world->now);
	else
		cooperate(world, end, index);
}

/* Each event has a stage, and the stages of an end's events rise. */
static void check_order(const struct end *end)
{
	static const int stages[] = {
		[VB_CM_ON_REPLY] = 1,	       [VB_CM_ON_ESTABLISHED] = 1,
		[VB_CM_ON_REJECT] = 2,	       [VB_CM_ON_NO_ANSWER] = 2,
		[VB_CM_ON_DISCONNECT] = 2,     [VB_CM_ON_DISCONNECT_UNANSWERED] = 2,
		[VB_CM_ON_TIME_WAIT_EXIT] = 3,
	};

	for (unsigned i = 1; i < end->event_count; i++)
		require(stages[end->events[i]] > stages[end->events[i - 1]]);
	require(end->event_count == 0 || end->events[0] != VB_CM_ON_DISCONNECT);
}

static bool is_established(const struct end *end)
{
	return end->conn && end->conn->state == VB_CM_ESTABLISHED;
}

static void check_pair(const struct end *client, const struct end *server)
{
	check_order(client);
	check_order(server);
	require(server->requests <= 1);
	require(!client->conn || is_established(client) || client->conn->state == VB_CM_CLOSED);
	require(!server->conn || is_established(server) || server->conn->state == VB_CM_CLOSED);
	require(!end_count(server, VB_CM_ON_ESTABLISHED) || end_count(client, VB_CM_ON_REPLY));
}

/* With every end released, nothing may stay behind. */
static void check_and_destroy(struct world *world)
{
	for (unsigned i = 0; i < MAX_CONNECTIONS; i++) {
		check_pair(&world->client.ends[i], &world->server.ends[i]);
		end_release(world, &world->client.ends[i]);
		end_release(world, &world->server.ends[i]);
	}
	world_run(world, LONGER_THAN_ANY_TIMEOUT);
	require(world->client.cm.connections == 0 && world->server.cm.connections == 0);
	require(world->client.cm.leaving == 0 && world->server.cm.leaving == 0);
	require(world->server.cm.pending == 0);
	require(vb_timers_next(&world->timers) == VB_NEVER);
	require(world->fates[VB_CM_WRONG_SOURCE] == 0);
	world_destroy(world);
}

static struct world *start(void)
{
	struct world *world = world_create(seed);

	make_network_hostile(world);
	for (unsigned i = 0; i < MAX_CONNECTIONS; i++)
		world_connect(world, i, kind_of(i));
	return world;
}

static void check_introduction(const struct end *client, const struct end *server, unsigned index)
{
	require(end_count(client, VB_CM_ON_REPLY) == 1);
	require(client->heard.qpn == 0x200 + index);
	require(client->heard.private_data[0] == 0x80 + index);
	require(server->heard.private_data[0] == index);
	if (kind_of(index) == VB_CM_REQ)
		require(is_established(client) && is_established(server));
}

static void run_willing_owners(void)
{
	struct world *world = start();

	cooperate_for(world, 70 * VB_SECOND);
	for (unsigned i = 0; i < MAX_CONNECTIONS; i++) {
		struct end *client = &world->client.ends[i], *server = &world->server.ends[i];

		check_introduction(client, server, i);
		vb_cm_disconnect(i & 1 ? client->conn : server->conn, world->now);
	}
	cooperate_for(world, 70 * VB_SECOND);
	for (unsigned i = 0; i < MAX_CONNECTIONS; i++) {
		unsigned expected = kind_of(i) == VB_CM_REQ;

		require(end_count(&world->client.ends[i], VB_CM_ON_DISCONNECT) == expected);
		require(end_count(&world->server.ends[i], VB_CM_ON_DISCONNECT) == expected);
	}
	check_and_destroy(world);
}

static void run_fickle_owners(void)
{
	struct world *world = start();

	for (int step = 0; step < STEPS; step++) {
		act_at_random(world);
		world_run(world, (vb_time)vb_random_below(&world->random, 40 * VB_MS));
	}
	cooperate_for(world, LONGER_THAN_ANY_TIMEOUT);
	/* A side that is established is not left alone by a peer that still has its end. */
	for (unsigned i = 0; i < MAX_CONNECTIONS; i++)
		require(!is_established(&world->server.ends[i]) || !world->client.ends[i].conn ||
			is_established(&world->client.ends[i]));
	check_and_destroy(world);
}

static void for_each_seed(void (*run)(void))
{
	const char *chosen = getenv("VB_SEED");
	uint64_t first = chosen ? strtoull(chosen, NULL, 0) : 1;

	for (seed = first; seed < first + (chosen ? 1 : SEEDS); seed++)
		run();
}

static void willing_owners_connect_once_and_part(void **state VB_UNUSED)
{
	for_each_seed(run_willing_owners);
}

static void fickle_owners_leave_nothing_hanging(void **state VB_UNUSED)
{
	for_each_seed(run_fickle_owners);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(willing_owners_connect_once_and_part),
		cmocka_unit_test(fickle_owners_leave_nothing_hanging),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
