/*
 * An iWARP device, as programs and TCP peers see it. It runs under `verbena run --mpa-crc off`, so
 * that frames can be written out in full.
 */
#include "ends.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUEST "MPA ID Req Frame"
#define REPLY "MPA ID Rep Frame"
#define NO_CRC "\0\0\0\0"
#define EMPTY_WRITE "\0\x0e\xc1\x40\0\0\0\1\0\0\0\0\0\0\0\0" NO_CRC
#define FIRST_SEND(four_bytes) "\0\x16\x41\x43\0\0\0\0\0\0\0\0\0\0\0\1\0\0\0\0" four_bytes NO_CRC
#define TERMINATE(length, code) "\0" length "\x41\x47\0\0\0\0\0\0\0\2\0\0\0\1\0\0\0\0" code

static struct rdma_cm_id *listener;

static int start_listening(void **state)
{
	(void)state;
	listener = listener_new();
	return 0;
}

static int stop_listening(void **state)
{
	(void)state;
	id_free(listener);
	return 0;
}

static struct end accept_raw(int *fd)
{
	struct end end;

	*fd = raw_connect(port_of(listener));
	RAW_WRITE(*fd, REQUEST "\0\1\0\0");
	end = end_from(listener, NULL);
	end_accept(end, (struct rdma_conn_param){ 0 });
	RAW_EXPECT(*fd, REPLY "\0\1\0\0");
	return end;
}

static struct end connect_to_raw(int *fd)
{
	uint16_t port;
	int raw = raw_listen(&port);
	struct end end = end_towards(port);
	struct rdma_conn_param param = { "hi", 2, .responder_resources = 3, .initiator_depth = 8 };

	assert_int_equal(rdma_connect(end.id, &param), 0);
	*fd = accept(raw, NULL, NULL);
	close(raw);
	RAW_EXPECT(*fd, REQUEST "\x10\2\0\6\xc0\3\xc0\x08hi");
	return end;
}

static void a_round_trip_works(void)
{
	struct end client, server;

	join(listener, &client, &server);
	post_recv(client, 4);
	memcpy(server.memory, "pong", 4);
	post_send(server, IBV_WR_SEND, 4);
	expect_wc(client.id->recv_cq, IBV_WC_SUCCESS);
	assert_memory_equal(client.memory, "pong", 4);
	end_free(client);
	end_free(server);
}

static void in_revision_1_the_initiator_speaks_first(void **state)
{
	int fd = raw_connect(port_of(listener));
	static const char request[] = REQUEST "\0\1\0\5hello";
	struct event event;
	struct end end;

	(void)state;
	for (size_t i = 0; i < sizeof(request) - 1; i++) {
		raw_write(fd, request + i, 1);
		usleep(500);
	}
	end = end_from(listener, &event);
	assert_string_equal(event.private_data, "hello");
	end_accept(end, (struct rdma_conn_param){ "yes", 3, .initiator_depth = 2 });
	RAW_EXPECT(fd, REPLY "\0\1\0\3yes");
	assert_int_equal(attr_of(end).max_rd_atomic, 2);

	memcpy(end.memory, "ping", 4);
	post_send(end, IBV_WR_SEND, 4);
	assert_false(is_readable(fd, 50));
	RAW_WRITE(fd, EMPTY_WRITE);
	RAW_EXPECT(fd, FIRST_SEND("ping"));
	close(fd);
	expect_event(end.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_int_equal(attr_of(end).qp_state, IBV_QPS_ERR);
	assert_int_equal(rdma_disconnect(end.id), 0);
	end_free(end);
}

static void a_responder_negotiates_depths_crc_and_rtr(void **state)
{
	int fd = raw_connect(port_of(listener));
	struct event event;
	struct end end;

	(void)state;
	RAW_WRITE(fd, REQUEST "\x50\2\0\4\x80\2\x40\x80");
	end = end_from(listener, &event);
	assert_int_equal(event.param.initiator_depth, 2);
	assert_int_equal(event.param.responder_resources, 16);
	end_accept(end, (struct rdma_conn_param){ .responder_resources = 5, .initiator_depth = 9 });
	RAW_EXPECT(fd, REPLY "\x50\2\0\4\x80\5\x40\2");
	assert_int_equal(attr_of(end).qp_state, IBV_QPS_RTS);
	assert_int_equal(attr_of(end).max_rd_atomic, 2);
	assert_int_equal(attr_of(end).max_dest_rd_atomic, 5);

	RAW_WRITE(fd, EMPTY_WRITE);
	RAW_EXPECT(fd, TERMINATE("\x16", "\x20\x02"));
	expect_event(end.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	close(fd);
	end_free(end);
}

static void an_initiator_negotiates_and_says_that_it_is_ready(void **state)
{
	int fd;
	struct end end = connect_to_raw(&fd);
	struct event event;

	(void)state;
	post_recv(end, 4);
	RAW_WRITE(fd, REPLY "\x10\2\0\6\x80\4\x80\3ok" FIRST_SEND("soon"));
	event = expect_event(end.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_string_equal(event.private_data, "ok");
	assert_int_equal(attr_of(end).max_rd_atomic, 4);
	RAW_EXPECT(fd, EMPTY_WRITE);
	expect_wc(end.id->recv_cq, IBV_WC_SUCCESS);
	assert_memory_equal(end.memory, "soon", 4);

	post_recv(end, 4);
	assert_int_equal(rdma_disconnect(end.id), 0);
	expect_event(end.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_wc(end.id->recv_cq, IBV_WC_WR_FLUSH_ERR);
	raw_expect_end(fd);
	end_free(end);
}

static void an_initiator_nudges_a_responder_that_stays_silent(void **state)
{
	int fd;
	struct end end = connect_to_raw(&fd);

	(void)state;
	RAW_WRITE(fd, REPLY "\x10\2\0\4\x80\4\x80\3");
	expect_event(end.id->channel, RDMA_CM_EVENT_ESTABLISHED);
	RAW_EXPECT(fd, EMPTY_WRITE EMPTY_WRITE);
	close(fd);
	end_free(end);
}

static void a_request_for_markers_is_rejected_with_the_reason(void **state)
{
	int fd = raw_connect(port_of(listener));

	(void)state;
	RAW_WRITE(fd, REQUEST "\x80\1\0\0");
	RAW_EXPECT(fd, REPLY "\x20\1\0\x1dMPA markers are not supported");
	raw_expect_end(fd);
	assert_false(is_readable(listener->channel->fd, 0));
}

static void a_reply_that_cannot_be_met_fails_the_connect(void **state)
{
	static const struct {
		const char *reply, *terminate;
		int status;
	} cases[] = {
		{ REPLY "\x90\2\0\4\x80\1\x80\1", NULL, -EPROTONOSUPPORT },
		{ REQUEST "\x10\2\0\4\x80\1\x80\1", NULL, -EPROTO },
		{ REPLY "\x10\2\0\4\x80\1\x80\x11", TERMINATE("\x16", "\x20\x06"), -ENOMEM },
		{ REPLY "\x10\2\0\4\x80\1\x00\1", TERMINATE("\x16", "\x20\x07"), -EPROTO },
	};

	(void)state;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		int fd;
		struct end end = connect_to_raw(&fd);

		raw_write(fd, cases[i].reply, 24);
		assert_int_equal(expect_event(end.id->channel, RDMA_CM_EVENT_CONNECT_ERROR).status,
				 cases[i].status);
		if (cases[i].terminate) {
			raw_expect(fd, cases[i].terminate, 22);
			RAW_EXPECT(fd, "\0\0" NO_CRC);
		}
		raw_expect_end(fd);
		end_free(end);
	}
}

static void a_rejection_carries_private_data(void **state)
{
	struct end client = end_towards(port_of(listener)), server;
	struct event event;

	(void)state;
	assert_int_equal(rdma_connect(client.id, NULL), 0);
	server = end_from(listener, NULL);
	assert_int_equal(rdma_reject(server.id, "busy", 4), 0);
	event = expect_event(client.id->channel, RDMA_CM_EVENT_REJECTED);
	assert_int_equal(event.status, -ECONNREFUSED);
	assert_string_equal(event.private_data, "busy");
	end_free(client);
	end_free(server);
}

static void ports_are_those_of_tcp(void **state)
{
	uint16_t port;
	int raw = raw_listen(&port);
	struct sockaddr_in same = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct end end = end_towards(port);
	struct rdma_cm_id *id;

	(void)state;
	assert_int_equal(rdma_create_id(listener->channel, &id, NULL, RDMA_PS_TCP), 0);
	assert_int_equal(rdma_bind_addr(id, (struct sockaddr *)&same), -1);
	assert_int_equal(errno, EADDRINUSE);
	rdma_destroy_id(id);
	close(raw);
	assert_int_equal(rdma_connect(end.id, NULL), 0);
	assert_int_equal(expect_event(end.id->channel, RDMA_CM_EVENT_REJECTED).status,
			 -ECONNREFUSED);
	end_free(end);
}

static void a_listener_that_is_a_moment_late_is_reached(void **state)
{
	struct sockaddr_in same = { .sin_family = AF_INET,
				    .sin_port = rdma_get_src_port(listener) };
	struct end client = end_towards(port_of(listener));
	struct rdma_event_channel *channel = listener->channel;

	(void)state;
	assert_int_equal(rdma_destroy_id(listener), 0);
	assert_int_equal(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), 0);
	assert_int_equal(rdma_bind_addr(listener, (struct sockaddr *)&same), 0);
	assert_int_equal(rdma_connect(client.id, NULL), 0);
	usleep(5000);
	assert_int_equal(rdma_listen(listener, 1), 0);
	end_free(end_from(listener, NULL));
	expect_event(client.id->channel, RDMA_CM_EVENT_REJECTED);
	end_free(client);
}

static void a_send_without_a_receive_ends_the_connection(void **state)
{
	struct end client, server;

	(void)state;
	join(listener, &client, &server);
	post_recv(client, 4);
	post_send(client, IBV_WR_SEND, 4);
	expect_wc(client.id->recv_cq, IBV_WC_WR_FLUSH_ERR);
	expect_event(client.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	expect_event(server.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	for (int i = 0; i < 2; i++) {
		struct ibv_async_event event;

		assert_int_equal(ibv_get_async_event(client.id->verbs, &event), 0);
		ibv_ack_async_event(&event);
		assert_int_equal(event.event_type, IBV_EVENT_QP_FATAL);
	}
	end_free(client);
	end_free(server);
}

static void a_send_invalidates_a_window(void **state)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_BIND_MW }, *bad;
	struct end client, server;
	struct ibv_mw *window;
	struct ibv_wc wc;
	uint32_t key;

	(void)state;
	join(listener, &client, &server);
	window = ibv_alloc_mw(server.id->pd, IBV_MW_TYPE_2);
	assert_non_null(window);
	key = ibv_inc_rkey(window->rkey);
	wr.bind_mw.mw = window;
	wr.bind_mw.rkey = key;
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ server.mr, (uintptr_t)server.memory, 64,
							  IBV_ACCESS_REMOTE_WRITE };
	assert_int_equal(ibv_post_send(server.id->qp, &wr, &bad), 0);
	expect_wc(server.id->send_cq, IBV_WC_SUCCESS);
	post_recv(server, 4);
	wr = (struct ibv_send_wr){ .opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key };
	assert_int_equal(ibv_post_send(client.id->qp, &wr, &bad), 0);
	wc = expect_wc(server.id->recv_cq, IBV_WC_SUCCESS);
	assert_true(wc.wc_flags & IBV_WC_WITH_INV);
	assert_int_equal(wc.invalidated_rkey, key);
	assert_int_equal(ibv_dealloc_mw(window), 0);
	end_free(client);
	end_free(server);
}

static void what_was_sent_arrives_before_the_disconnect(void **state)
{
	struct end client, server;
	struct ibv_wc wc;

	(void)state;
	join(listener, &client, &server);
	post_recv(server, END_BYTES);
	memset(client.memory, 7, END_BYTES);
	post_send(client, IBV_WR_SEND, END_BYTES);
	expect_wc(client.id->send_cq, IBV_WC_SUCCESS);
	end_free(client);
	expect_event(server.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_int_equal(ibv_poll_cq(server.id->recv_cq, 1, &wc), 1);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(server.memory[END_BYTES - 1], 7);
	end_free(server);
}

static void a_peer_that_stops_reading_stalls_only_itself(void **state)
{
	struct ibv_wc wc[END_DEPTH];
	int fd, completed;
	struct end end = accept_raw(&fd);

	(void)state;
	RAW_WRITE(fd, EMPTY_WRITE "\xff\xff\xc1\x40 and the frame never ends");
	for (int i = 0; i < END_DEPTH; i++)
		post_send(end, IBV_WR_RDMA_WRITE, END_BYTES);
	a_round_trip_works();
	completed = ibv_poll_cq(end.id->send_cq, END_DEPTH, wc);
	assert_in_range(completed, 0, END_DEPTH / 2);
	assert_int_equal(attr_of(end).qp_state, IBV_QPS_RTS);
	close(fd);
	expect_event(end.id->channel, RDMA_CM_EVENT_DISCONNECTED);
	end_free(end);
}

static void silent_peers_are_bounded_in_number_and_time(void **state)
{
	int fds[300], count = sizeof(fds) / sizeof(fds[0]);
	int stranger = raw_connect(port_of(listener));

	(void)state;
	RAW_WRITE(stranger, "GET / HTTP/1.1\r\n");
	raw_expect_end(stranger);
	for (int i = 0; i < count; i++)
		fds[i] = raw_connect(port_of(listener));
	RAW_WRITE(fds[count - 1], "MPA ID");
	a_round_trip_works();
	for (int i = 0; i < count - 256; i++)
		assert_true(is_readable(fds[i], 0));
	for (int i = 0; i < count; i++)
		raw_expect_end(fds[i]);
	assert_false(is_readable(listener->channel->fd, 0));
}

static void accepting_a_peer_that_has_left_fails(void **state)
{
	int fd = raw_connect(port_of(listener));
	struct end end;

	(void)state;
	RAW_WRITE(fd, REQUEST "\0\1\0\0");
	end = end_from(listener, NULL);
	close(fd);
	assert_int_equal(rdma_accept(end.id, NULL), -1);
	assert_int_equal(errno, ECONNRESET);
	end_free(end);
}

static void only_the_connection_manager_connects_and_only_rc(void **state)
{
	struct end end = end_towards(1);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };
	struct ibv_qp_init_attr datagram = {
		.send_cq = end.id->send_cq,
		.recv_cq = end.id->recv_cq,
		.cap = { 1, 1, 1, 1, 0 },
		.qp_type = IBV_QPT_UD,
	};

	(void)state;
	assert_int_equal(end.id->verbs->device->transport_type, IBV_TRANSPORT_IWARP);
	assert_int_equal(ibv_modify_qp(end.id->qp, &attr, IBV_QP_STATE), EINVAL);
	assert_null(ibv_create_qp(end.id->pd, &datagram));
	assert_int_equal(errno, EOPNOTSUPP);
	end_free(end);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_listening, stop_listening)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_send_without_a_receive_ends_the_connection),
		TEST(in_revision_1_the_initiator_speaks_first),
		TEST(a_responder_negotiates_depths_crc_and_rtr),
		TEST(an_initiator_negotiates_and_says_that_it_is_ready),
		TEST(an_initiator_nudges_a_responder_that_stays_silent),
		TEST(a_request_for_markers_is_rejected_with_the_reason),
		TEST(a_reply_that_cannot_be_met_fails_the_connect),
		TEST(a_rejection_carries_private_data),
		TEST(ports_are_those_of_tcp),
		TEST(a_listener_that_is_a_moment_late_is_reached),
		TEST(a_send_invalidates_a_window),
		TEST(what_was_sent_arrives_before_the_disconnect),
		TEST(a_peer_that_stops_reading_stalls_only_itself),
		TEST(silent_peers_are_bounded_in_number_and_time),
		TEST(accepting_a_peer_that_has_left_fails),
		TEST(only_the_connection_manager_connects_and_only_rc),
	};

	device_address = getenv("VERBENA_ADDRESS");
	return device_address ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
