/* Connections between processes that fork, die, or run with other options. */
#include "support.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int run_as_client(uint16_t port)
{
	struct pair pair = { .client_channel = rdma_create_event_channel() };

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	pair.client = new_id(pair.client_channel, RDMA_PS_TCP);
	assert_int_equal(set_byte(pair.client, RDMA_OPTION_ID_ACK_TIMEOUT, 19), 0);
	resolve(pair.client, device_address, port);
	add_qp(pair.client);
	assert_int_equal(rdma_connect(pair.client, NULL), 0);
	expect(pair.client_channel, RDMA_CM_EVENT_ESTABLISHED);
	return pause();
}

/* Accepts a connection from another process, which has one more `variable` unless that is NULL. */
static pid_t serve_process(struct pair *pair, const char *variable)
{
	char port[8], self[4096] = "";
	pid_t child;

	pair_listen(pair, RDMA_PS_TCP, device_address);
	snprintf(port, sizeof(port), "%u", port_of(pair->listener));
	assert_true(readlink("/proc/self/exe", self, sizeof(self) - 1) > 0);
	child = fork();
	if (!child) {
		execlp("env", "env", variable ? variable : "--", self, device_address, "--client",
		       port, NULL);
		_exit(1);
	}
	pair->server = expect(pair->server_channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
	add_qp(pair->server);
	assert_int_equal(rdma_accept(pair->server, NULL), 0);
	expect(pair->server_channel, RDMA_CM_EVENT_ESTABLISHED);
	return child;
}

static void end_process(pid_t child)
{
	assert_int_equal(kill(child, SIGKILL), 0);
	assert_int_equal(waitpid(child, NULL, 0), child);
}

static void a_killed_process_disconnects(void **state)
{
	struct pair *pair = *state;

	end_process(serve_process(pair, NULL));
	assert_int_equal(expect(pair->server_channel, RDMA_CM_EVENT_DISCONNECTED).status, 0);
	assert_int_equal(query_qp(pair->server).timeout, 19);
}

static void ack_timeout_overrides_the_program_at_both_ends(void **state)
{
	struct pair *pair = *state;

	need_verbena();
	end_process(serve_process(pair, "VERBENA_ACK_TIMEOUT=268ms"));
	assert_int_equal(query_qp(pair->server).timeout, 16);
}

static int use_channels_in_child(struct pair *pair)
{
	struct rdma_event_channel *own;
	struct rdma_cm_id *id;

	if (rdma_create_id(pair->client_channel, &id, NULL, RDMA_PS_TCP) == 0 || errno != EACCES)
		return 1;
	own = rdma_create_event_channel();
	if (!own || rdma_create_id(own, &id, NULL, RDMA_PS_TCP) < 0 || rdma_listen(id, 1) < 0)
		return 2;
	return rdma_create_id(pair->client_channel, &id, NULL, RDMA_PS_TCP) == 0 ? 3 : 0;
}

static void a_forked_child_needs_channels_of_its_own(void **state)
{
	struct pair *pair = *state;
	pid_t child;
	int status;

	pair_connect(pair);
	child = fork();
	if (!child)
		_exit(use_channels_in_child(pair));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_false(is_readable(pair->server_channel));
	pass_message(pair->client, pair->server, NULL);
}

static const struct CMUnitTest tests[] = {
	TEST(a_killed_process_disconnects),
	TEST(ack_timeout_overrides_the_program_at_both_ends),
	TEST(a_forked_child_needs_channels_of_its_own),
};
const struct suite processes = { tests, VB_LEN(tests) };
