/* Each exchange of the connection manager, with one chosen thing going wrong. */
#include "check.h"
#include "world.h"

#include <errno.h>

#define MOMENT VB_MS
#define PACE ((vb_time)4096 << 20)

struct scene {
	struct world *world;
	struct end *client, *server;
};

static int set_up(void **state)
{
	static struct scene scene;

	scene.world = world_create(1);
	scene.client = &scene.world->client.ends[0];
	scene.server = &scene.world->server.ends[0];
	*state = &scene;
	return 0;
}

static int tear_down(void **state)
{
	world_destroy(((struct scene *)*state)->world);
	return 0;
}

static void assert_last(const struct end *end, enum vb_cm_event event)
{
	assert_true(end->event_count > 0);
	assert_int_equal(end->events[end->event_count - 1], event);
}

static void request(struct scene *scene)
{
	world_connect(scene->world, 0, VB_CM_REQ);
	world_run(scene->world, MOMENT);
}

static void reply(struct scene *scene)
{
	request(scene);
	assert_int_equal(world_accept(scene->world, 0), 0);
	world_run(scene->world, MOMENT);
}

static void establish(struct scene *scene)
{
	reply(scene);
	assert_int_equal(vb_cm_confirm(scene->client->conn), 0);
	world_run(scene->world, MOMENT);
}

static void a_quiet_network_needs_five_messages(void **state)
{
	struct scene *scene = *state;
	struct world *world = scene->world;
	unsigned total = 0;

	establish(scene);
	assert_last(scene->server, VB_CM_ON_ESTABLISHED);
	assert_int_equal(scene->client->heard.qpn, 0x200);
	assert_int_equal(scene->server->heard.qpn, 0x100);
	assert_int_equal(vb_timers_next(&world->timers), VB_NEVER);

	vb_cm_disconnect(scene->client->conn, world->now);
	world_run(world, MOMENT);
	assert_last(scene->server, VB_CM_ON_DISCONNECT);
	assert_last(scene->client, VB_CM_ON_REPLY);
	vb_cm_disconnect(scene->server->conn, world->now);
	world_run(world, 530 * VB_MS);
	assert_last(scene->client, VB_CM_ON_DISCONNECT);
	world_run(world, 10 * VB_MS);
	assert_last(scene->client, VB_CM_ON_TIME_WAIT_EXIT);
	assert_last(scene->server, VB_CM_ON_TIME_WAIT_EXIT);
	for (size_t kind = 0; kind < VB_LEN(world->sent); kind++)
		total += world->sent[kind];
	assert_int_equal(total, 5);
}

static void a_patient_request_is_sent_sixteen_times(void **state)
{
	struct scene *scene = *state;

	scene->world->patient = true;
	scene->world->loss = 1;
	request(scene);
	world_run(scene->world, 20 * PACE);
	assert_int_equal(scene->world->sent[VB_CM_REQ], 16);
	assert_last(scene->client, VB_CM_ON_NO_ANSWER);
	assert_int_equal(scene->client->last_event_at, 16 * PACE);
}

static void early_repeats_do_not_hasten_failure(void **state)
{
	struct scene *scene = *state;

	scene->world->loss = 1;
	request(scene);
	world_run(scene->world, 500 * VB_MS);
	assert_int_equal(scene->world->sent[VB_CM_REQ], 21);
	world_run(scene->world, 20 * PACE);
	assert_last(scene->client, VB_CM_ON_NO_ANSWER);
	assert_int_equal(scene->client->last_event_at, 16 * PACE);
}

static void many_waiting_connections_back_off_at_once(void **state)
{
	struct world *world = ((struct scene *)*state)->world;

	world->loss = 1;
	for (int i = 0; i < 1000; i++)
		world_connect(world, 0, VB_CM_REQ);
	world_run(world, VB_SECOND);
	assert_in_range(world->sent[VB_CM_REQ], 6000, 7500);
}

static void an_mra_buys_a_slow_server_time_once(void **state)
{
	struct scene *scene = *state;

	request(scene);
	world_run(scene->world, 31 * PACE);
	assert_true(scene->world->sent[VB_CM_MRA] > 0);
	assert_int_equal(scene->client->event_count, 0);
	assert_int_equal(scene->server->requests, 1);
	world_run(scene->world, 2 * PACE);
	assert_last(scene->client, VB_CM_ON_NO_ANSWER);
	assert_last(scene->server, VB_CM_ON_REJECT);
	assert_int_equal(scene->server->heard.reason, VB_CM_TIMEOUT);
	assert_int_equal(world_accept(scene->world, 0), -EINVAL);
}

static void a_lost_rtu_is_sent_again(void **state)
{
	struct scene *scene = *state;

	scene->world->drop_next[VB_CM_RTU] = 1;
	establish(scene);
	assert_int_equal(scene->server->event_count, 0);
	world_run(scene->world, 100 * VB_MS);
	assert_last(scene->server, VB_CM_ON_ESTABLISHED);
	assert_int_equal(scene->client->event_count, 1);
}

static void data_may_proxy_qp_for_the_rtu(void **state)
{
	struct scene *scene = *state;

	reply(scene);
	assert_int_equal(vb_cm_establish(scene->client->conn), -EINVAL);
	assert_int_equal(vb_cm_establish(scene->server->conn), 0);
	assert_int_equal(vb_cm_establish(scene->server->conn), -EISCONN);
	vb_cm_confirm(scene->client->conn);
	world_run(scene->world, VB_SECOND);
	assert_int_equal(scene->server->event_count, 1);
}

static void a_dreq_may_proxy_qp_for_the_rtu(void **state)
{
	struct scene *scene = *state;

	scene->world->drop_next[VB_CM_RTU] = 1;
	establish(scene);
	vb_cm_disconnect(scene->client->conn, scene->world->now);
	world_run(scene->world, MOMENT);
	assert_int_equal(scene->server->events[0], VB_CM_ON_ESTABLISHED);
	assert_last(scene->server, VB_CM_ON_DISCONNECT);
}

static void a_lost_rejection_outlives_its_owner(void **state)
{
	struct scene *scene = *state;
	struct vb_cm_msg reject = { .reason = VB_CM_CONSUMER_REJECT, .private_data = "busy" };

	scene->world->drop_next[VB_CM_REJ] = 3;
	request(scene);
	assert_int_equal(vb_cm_reject(scene->server->conn, &reject, scene->world->now), 0);
	end_release(scene->world, scene->server);
	world_run(scene->world, VB_SECOND);
	assert_last(scene->client, VB_CM_ON_REJECT);
	assert_string_equal((char *)scene->client->heard.private_data, "busy");
	assert_int_equal(scene->server->requests, 1);
}

static void an_unknown_service_costs_no_state(void **state)
{
	struct scene *scene = *state;
	struct end *lookup = world_connect(scene->world, 1, VB_CM_SIDR_REQ);

	scene->world->server.listening = false;
	request(scene);
	world_run(scene->world, 400 * VB_MS);
	assert_last(scene->client, VB_CM_ON_REJECT);
	assert_int_equal(scene->client->heard.reason, VB_CM_INVALID_SERVICE_ID);
	assert_last(lookup, VB_CM_ON_REPLY);
	assert_int_equal(lookup->heard.reason, VB_SIDR_UNSUPPORTED);
	assert_int_equal(scene->world->server.cm.connections, 0);
}

static void a_server_may_be_a_little_late_to_listen(void **state)
{
	struct scene *scene = *state;

	scene->world->server.listening = false;
	request(scene);
	world_run(scene->world, 280 * VB_MS);
	scene->world->server.listening = true;
	world_run(scene->world, 100 * VB_MS);
	assert_int_equal(scene->server->requests, 1);
	assert_int_equal(scene->client->event_count, 0);
}

static void disconnections_may_cross(void **state)
{
	struct scene *scene = *state;

	establish(scene);
	vb_cm_disconnect(scene->client->conn, scene->world->now);
	vb_cm_disconnect(scene->server->conn, scene->world->now);
	world_run(scene->world, MOMENT);
	assert_int_equal(end_count(scene->client, VB_CM_ON_DISCONNECT), 1);
	assert_int_equal(end_count(scene->server, VB_CM_ON_DISCONNECT), 1);
}

static void a_released_connection_repeats_its_dreq_briefly(void **state)
{
	struct scene *scene = *state;

	establish(scene);
	scene->world->drop_next[VB_CM_DREQ] = 2;
	end_release(scene->world, scene->client);
	assert_int_equal(scene->world->client.cm.leaving, 1);
	world_run(scene->world, VB_SECOND);
	assert_last(scene->server, VB_CM_ON_DISCONNECT);
	assert_int_equal(scene->world->client.cm.leaving, 0);
}

static void a_restarted_peer_answers_a_dreq(void **state)
{
	struct scene *scene = *state;

	establish(scene);
	host_restart(&scene->world->server);
	vb_cm_disconnect(scene->client->conn, scene->world->now);
	world_run(scene->world, MOMENT);
	assert_last(scene->client, VB_CM_ON_DISCONNECT);
}

static void a_reused_qp_ends_the_stale_connection(void **state)
{
	struct scene *scene = *state;

	establish(scene);
	host_restart(&scene->world->client);
	request(scene);
	assert_last(scene->client, VB_CM_ON_REJECT);
	assert_int_equal(scene->client->heard.reason, VB_CM_STALE_CONNECTION);
	assert_last(scene->server, VB_CM_ON_DISCONNECT);

	request(scene);
	assert_int_equal(scene->server->requests, 2);
}

static enum vb_cm_outcome inject(struct world *world, const char *source,
				 const struct vb_cm_msg *msg)
{
	struct vb_cm_route route = { .local = world->server.addr };
	uint8_t mad[VB_CM_MAD_BYTES];

	vb_addr_parse(&route.remote, source);
	vb_cm_build(msg, mad);
	return vb_cm_receive(&world->server.cm, &route, mad, sizeof(mad), world->now);
}

static void only_the_peer_can_disconnect(void **state)
{
	struct scene *scene = *state;
	struct vb_cm_msg dreq = { .kind = VB_CM_DREQ, .qpn = 0x200 };

	establish(scene);
	dreq.local_id = scene->client->conn->local_id;
	dreq.remote_id = scene->server->conn->local_id;
	assert_int_equal(inject(scene->world, "192.0.2.3", &dreq), VB_CM_WRONG_SOURCE);
	dreq.qpn++;
	assert_int_equal(inject(scene->world, "192.0.2.1", &dreq), VB_CM_MALFORMED);
	assert_int_equal(scene->server->conn->state, VB_CM_ESTABLISHED);
	dreq.qpn--;
	assert_int_equal(inject(scene->world, "192.0.2.1", &dreq), VB_CM_USED);
}

static void pending_requests_are_bounded(void **state)
{
	struct world *world = ((struct scene *)*state)->world;
	struct vb_cm_msg req = { .kind = VB_CM_REQ, .service_id = MAX_CONNECTIONS };

	for (req.local_id = 1; req.local_id <= VB_CM_MAX_PENDING + 100; req.local_id++) {
		req.qpn = req.local_id;
		inject(world, "192.0.2.1", &req);
	}
	assert_int_equal(world->server.cm.connections, VB_CM_MAX_PENDING);
	assert_int_equal(world->sent[VB_CM_REJ], 0);
}

static void released_connections_are_bounded(void **state)
{
	struct world *world = ((struct scene *)*state)->world;

	world->loss = 1;
	for (int i = 0; i < VB_CM_MAX_ORPHANS + 100; i++)
		end_release(world, world_connect(world, 0, VB_CM_REQ));
	assert_int_equal(world->client.cm.connections, VB_CM_MAX_ORPHANS);
	world_run(world, 33 * PACE);
	assert_int_equal(world->client.cm.connections, 0);
}

static void a_lost_sidr_reply_is_sent_again(void **state)
{
	struct scene *scene = *state;

	scene->world->drop_next[VB_CM_SIDR_REP] = 2;
	world_connect(scene->world, 0, VB_CM_SIDR_REQ);
	world_run(scene->world, MOMENT);
	assert_int_equal(world_accept(scene->world, 0), 0);
	world_run(scene->world, VB_SECOND);
	assert_last(scene->client, VB_CM_ON_REPLY);
	assert_int_equal(scene->client->heard.qpn, 0x200);
	assert_int_equal(scene->server->requests, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_quiet_network_needs_five_messages),
		TEST(a_patient_request_is_sent_sixteen_times),
		TEST(early_repeats_do_not_hasten_failure),
		TEST(many_waiting_connections_back_off_at_once),
		TEST(an_mra_buys_a_slow_server_time_once),
		TEST(a_lost_rtu_is_sent_again),
		TEST(data_may_proxy_qp_for_the_rtu),
		TEST(a_dreq_may_proxy_qp_for_the_rtu),
		TEST(a_lost_rejection_outlives_its_owner),
		TEST(an_unknown_service_costs_no_state),
		TEST(a_server_may_be_a_little_late_to_listen),
		TEST(disconnections_may_cross),
		TEST(a_released_connection_repeats_its_dreq_briefly),
		TEST(a_restarted_peer_answers_a_dreq),
		TEST(a_reused_qp_ends_the_stale_connection),
		TEST(only_the_peer_can_disconnect),
		TEST(pending_requests_are_bounded),
		TEST(released_connections_are_bounded),
		TEST(a_lost_sidr_reply_is_sent_again),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
