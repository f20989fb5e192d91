/* Connections: the hello, and passing each call to its service. */
#include "hub/server/internal.h"
#include "util/log.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define REPEAT_AFTER (10 * VB_SECOND)
#define SERVICE_MASK (~UINT32_C(0xff))

/* Tells the services that come before `end`. */
static void announce_leaving(struct vb_hub_state *state, struct vb_client *client,
			     const struct vb_hub_service *end)
{
	for (struct vb_hub_service *service = vb_hub_services(); service != end;
	     service = service->next)
		if (service->client_left)
			service->client_left(&state->hub, client);
}

void vb_client_conn_close(struct vb_client_conn *conn)
{
	struct vb_hub_state *state = vb_hub_state(conn->client.hub);

	vb_list_remove(&conn->client.link);
	if (conn->greeted)
		announce_leaving(state, &conn->client, NULL);
	vb_processes_forget(state, conn);
	vb_loop_unwatch(&state->hub.loop, &conn->watch);
	close(conn->watch.fd);
	free(conn);
	vb_hub_consider_leaving(state);
}

static int announce_coming(struct vb_hub_state *state, struct vb_client *client)
{
	vb_for_each_service(service) {
		int err = service->client_came ? service->client_came(&state->hub, client) : 0;

		if (err) {
			announce_leaving(state, client, service);
			return err;
		}
	}
	return 0;
}

/* A hub that merely lingers makes way, so that an earlier program's devices are not inherited. */
static bool should_make_way(struct vb_hub_state *state, const struct vb_hello *hello)
{
	return state->on_demand && !hello->visitor && vb_list_empty(&state->hub.clients) &&
	       vb_devices_differ(state, &hello->config) && !vb_hub_is_busy(state);
}

static int serve_hello(struct vb_hub_state *state, struct vb_serve *call)
{
	const struct vb_hello *hello = call->request;
	struct vb_client *client = call->client;
	struct vb_client_conn *conn = vb_client_conn_of(client);
	int err;

	if (call->type != VB_HOST_HELLO || call->request_size != sizeof(*hello) ||
	    hello->version != VB_PROTOCOL_VERSION || hello->layout != VB_LAYOUT ||
	    hello->config.device_count > VB_MAX_DEVICES || hello->config.device >= VB_MAX_DEVICES) {
		vb_hub_explain(client, 0,
			       "the running hub (pid %d, Verbena %s) is from another version; "
			       "let its programs end, or use another VERBENA_DIR",
			       getpid(), VB_VERSION);
		return -EPROTO;
	}
	state->leaving |= should_make_way(state, hello);
	if (state->leaving)
		return -ESRCH;
	client->config = hello->config;
	client->config.netdev[IF_NAMESIZE - 1] = '\0';
	client->visitor = hello->visitor;
	memcpy(conn->program, hello->program, VB_PROGRAM_BYTES - 1);
	if (client->visitor) {
		client->config.netdev[0] = client->config.faults[0] = client->config.capture[0] = 0;
		client->config.wire = false;
	}
	err = vb_devices_attach(state, client);
	err = err ? err : announce_coming(state, client);
	if (err)
		return err;
	conn->greeted = true;
	vb_list_remove(&client->link);
	vb_list_append(&state->hub.clients, &client->link);
	call->reply_fds[call->reply_fd_count++] = state->host_fd;
	return 0;
}

static int dispatch(struct vb_hub_state *state, struct vb_serve *call)
{
	if (!vb_client_conn_of(call->client)->greeted)
		return serve_hello(state, call);
	vb_for_each_service(service) {
		if (service->base == (call->type & SERVICE_MASK) && service->serve)
			return service->serve(&state->hub, call);
	}
	return -EOPNOTSUPP;
}

/* A thousand connections may fail for one reason. */
static void take_explanation(struct vb_client_conn *conn, char text[VB_EXPLANATION_BYTES])
{
	if (*conn->explanation && (strcmp(conn->explanation, conn->explained) != 0 ||
				   vb_now() - conn->explained_at > REPEAT_AFTER)) {
		memcpy(text, conn->explanation, strlen(conn->explanation));
		memcpy(conn->explained, conn->explanation, sizeof(conn->explained));
		conn->explained_at = vb_now();
	}
	*conn->explanation = '\0';
}

static int send_reply(struct vb_client_conn *conn, struct vb_serve *call, int result)
{
	struct vb_message reply = { .header = { .type = call->type, .result = result },
				    .body = call->reply,
				    .size = call->reply_size,
				    .fd_count = call->reply_fd_count };
	int err;

	memcpy(reply.fds, call->reply_fds, sizeof(reply.fds));
	take_explanation(conn, reply.header.explanation);
	err = vb_message_send(conn->watch.fd, &reply);
	if (call->close_reply_fds)
		vb_close_all(call->reply_fds, call->reply_fd_count);
	return err;
}

static void conn_readable(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	static alignas(VB_CACHE_LINE) char request[VB_CALL_MAX_BYTES], reply[VB_CALL_MAX_BYTES];
	struct vb_client_conn *conn = vb_container_of(watch, struct vb_client_conn, watch);
	struct vb_hub_state *state = vb_hub_state(conn->client.hub);
	struct vb_message message = { .body = request, .size = sizeof(request) };
	int result = vb_message_receive(watch->fd, &message);
	struct vb_serve call = { .client = &conn->client,
				 .type = message.header.type,
				 .request = request,
				 .request_size = message.size,
				 .fd_count = message.fd_count,
				 .reply = reply };

	if (result == -EAGAIN)
		return;
	if (result == -EIO) {
		vb_client_conn_close(conn);
		return;
	}
	memcpy(call.fds, message.fds, sizeof(call.fds));
	if (result == -EMFILE)
		vb_hub_explain(&conn->client, 0, VB_HUB_OUT_OF_FILES);
	if (!result)
		result = dispatch(state, &call);
	vb_hub_explain_status(&conn->client, result);
	vb_close_all(call.fds, call.fd_count);
	/* It will see the socket close once the hub lock is free, and start a new hub. */
	if (state->leaving && !conn->greeted)
		return;
	if (send_reply(conn, &call, result) || !conn->greeted)
		vb_client_conn_close(conn);
}

void vb_client_conn_accept(struct vb_hub_state *state, int fd)
{
	int pid = vb_socket_peer(fd);
	struct vb_client_conn *conn = pid < 0 ? NULL : calloc(1, sizeof(*conn));

	if (!conn) {
		close(fd);
		return;
	}
	conn->client.hub = &state->hub;
	conn->client.pid = pid;
	conn->watch = (struct vb_watch){ fd, conn_readable };
	conn->queue_mem_fd = conn->doorbell_fd = -1;
	vb_list_init(&conn->published);
	vb_list_append(&state->strangers, &conn->client.link);
	vb_hub_consider_leaving(state);
	if (vb_loop_watch(&state->hub.loop, &conn->watch, EPOLLIN))
		vb_client_conn_close(conn);
}

/* Closing on an unread hello would discard the reply, so this waits a moment for it. */
void vb_client_conn_reject(int fd)
{
	struct vb_message reply = { .header = { VB_HOST_HELLO, -ENFILE, VB_HUB_OUT_OF_FILES } };
	struct pollfd hello = { .fd = fd, .events = POLLIN };
	char byte;

	if (fd < 0)
		return;
	if (poll(&hello, 1, 10) > 0 && recv(fd, &byte, 1, MSG_DONTWAIT) > 0)
		vb_message_send(fd, &reply);
	close(fd);
}
