/*
 * bridge PORT SERVER SERVER_PORT: lets an SMB client that knows only TCP reach an SMB Direct
 * server.
 *
 * It listens on 127.0.0.1:PORT, and makes an RDMA connection for each client. SMB messages pass
 * unchanged. Only their framing differs: a length of four bytes on TCP (MS-SMB2, section 2.1), and
 * fragments under credit on RDMA (MS-SMBD). It uses librdmacm alone, and nothing of Verbena's.
 *
 * Each client has a process. One thread of it carries each direction, and any error ends it.
 */
#include <endian.h>
#include <err.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define VERSION 0x0100
#define DEPTH 128 /* buffers each way, and so credits */
#define BUFFER_SIZE 8192
#define MAX_MESSAGE (8 << 20)
#define RESPONSE_REQUESTED 1

/* MS-SMBD, sections 2.2.1 to 2.2.3. All is little-endian. */
struct smbd_negotiate_request {
	uint16_t min_version, max_version, reserved, credits_requested;
	uint32_t preferred_send_size, max_receive_size, max_fragmented_size;
};

struct smbd_negotiate_response {
	uint16_t min_version, max_version, negotiated_version, reserved;
	uint16_t credits_requested, credits_granted;
	uint32_t status, max_read_write_size;
	uint32_t preferred_send_size, max_receive_size, max_fragmented_size;
};

struct smbd_data_header {
	uint16_t credits_requested, credits_granted, flags, reserved;
	uint32_t remaining_length, data_offset, data_length;
};

/* Data starts on a multiple of eight. */
#define DATA_OFFSET 24

static int client;
static struct rdma_cm_id *server;
static struct ibv_mr *region;
static struct {
	_Alignas(8) char send[DEPTH][BUFFER_SIZE], receive[DEPTH][BUFFER_SIZE];
} buffers;
static uint32_t max_send_size, max_fragmented_size;

/* The lock guards the send queue and all of these. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t credits_changed = PTHREAD_COND_INITIALIZER;
static unsigned send_credits;
static unsigned ungranted; /* receives posted that the server has not been told of */
static unsigned long sends_posted;

static void post_receive(void *buffer)
{
	if (rdma_post_recv(server, buffer, buffer, BUFFER_SIZE, region))
		err(1, "cannot post a receive");
}

/* Returns the buffer, which holds at least `least` bytes. */
static char *await_receive(size_t least, uint32_t *length)
{
	struct ibv_wc wc;

	if (rdma_get_recv_comp(server, &wc) < 0)
		err(1, "cannot receive");
	if (wc.status == IBV_WC_WR_FLUSH_ERR)
		pthread_exit(NULL);
	if (wc.status)
		errx(1, "cannot receive: %s", ibv_wc_status_str(wc.status));
	if (wc.byte_len < least)
		errx(1, "the server sent a message of only %u bytes", wc.byte_len);
	*length = wc.byte_len;
	return (char *)(uintptr_t)wc.wr_id;
}

static void *next_send_buffer(void)
{
	struct ibv_wc wc = { 0 };

	if (sends_posted >= DEPTH && (rdma_get_send_comp(server, &wc) < 0 || wc.status))
		errx(1, "cannot send: %s", ibv_wc_status_str(wc.status));
	return buffers.send[sends_posted++ % DEPTH];
}

static void post_send(void *buffer, size_t length)
{
	if (rdma_post_send(server, NULL, buffer, length, region, IBV_SEND_SIGNALED))
		err(1, "cannot post a send");
}

/* Section 3.1.5.1: the last credit must grant one, or neither end could send again. */
static bool may_send(void)
{
	return send_credits > 1 || (send_credits == 1 && ungranted);
}

static void send_fragment(const char *data, uint32_t length, uint32_t remaining)
{
	char *buffer = next_send_buffer();
	struct smbd_data_header header = {
		.credits_requested = htole16(DEPTH),
		.credits_granted = htole16((uint16_t)ungranted),
		.remaining_length = htole32(remaining),
		.data_offset = htole32(length ? DATA_OFFSET : 0),
		.data_length = htole32(length),
	};

	memcpy(buffer, &header, sizeof(header));
	memcpy(buffer + DATA_OFFSET, data, length);
	send_credits--;
	ungranted = 0;
	post_send(buffer, length ? DATA_OFFSET + length : sizeof(header));
}

static void send_message(const char *data, uint32_t length)
{
	pthread_mutex_lock(&lock);
	while (length) {
		uint32_t part = MIN(length, max_send_size - DATA_OFFSET);

		while (!may_send())
			pthread_cond_wait(&credits_changed, &lock);
		length -= part;
		send_fragment(data, part, length);
		data += part;
	}
	pthread_mutex_unlock(&lock);
}

static void carry_requests(void)
{
	static char message[MAX_MESSAGE];
	uint32_t length;

	while (recv(client, &length, sizeof(length), MSG_WAITALL) == sizeof(length)) {
		length = be32toh(length);
		if (length > max_fragmented_size)
			errx(1, "the client sent %u bytes at once, but the server takes only %u",
			     length, max_fragmented_size);
		if (recv(client, message, length, MSG_WAITALL) != (ssize_t)length)
			break;
		send_message(message, length);
	}
}

/* Section 3.1.5.8. An empty message grants credits before the server runs out, or answers it. */
static void account_for(const struct smbd_data_header *header)
{
	pthread_mutex_lock(&lock);
	send_credits += le16toh(header->credits_granted);
	ungranted++;
	if (may_send() && (ungranted >= DEPTH / 2 || le16toh(header->flags) & RESPONSE_REQUESTED))
		send_fragment("", 0, 0);
	pthread_cond_signal(&credits_changed);
	pthread_mutex_unlock(&lock);
}

static void send_to_client(const void *data, size_t length, bool more)
{
	if (send(client, data, length, MSG_NOSIGNAL | (more ? MSG_MORE : 0)) != (ssize_t)length)
		err(1, "cannot send to the client");
}

/* `due` is how much of the current message was still to come. Returns how much is now. */
static uint32_t pass_on(const char *fragment, uint32_t size, uint32_t due)
{
	const struct smbd_data_header *header = (const void *)fragment;
	uint64_t offset = le32toh(header->data_offset), length = le32toh(header->data_length);
	uint64_t total = length + le32toh(header->remaining_length);

	if (!length)
		return due;
	if (offset + length > size || total > MAX_MESSAGE || (due && total != due))
		errx(1, "the server sent a malformed fragment");
	if (!due)
		send_to_client(&(uint32_t){ htobe32((uint32_t)total) }, sizeof(uint32_t), true);
	send_to_client(fragment + offset, length, total > length);
	return (uint32_t)(total - length);
}

static void *carry_responses(void *unused)
{
	for (uint32_t due = 0, size;;) {
		struct smbd_data_header header;
		char *fragment = await_receive(sizeof(header), &size);

		memcpy(&header, fragment, sizeof(header));
		due = pass_on(fragment, size, due);
		post_receive(fragment);
		account_for(&header);
	}
	return unused;
}

static void *await_disconnect(void *unused)
{
	struct rdma_cm_event *event;

	rdma_get_cm_event(server->channel, &event);
	_exit(0);
	return unused;
}

static void connect_server(const char *host, const char *port)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *address;
	struct ibv_qp_init_attr queues = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = DEPTH,
			 .max_recv_wr = DEPTH,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
	};
	struct rdma_conn_param parameters = {
		.responder_resources = 8,
		.initiator_depth = 8,
		.retry_count = 7,
		.rnr_retry_count = 7,
	};

	if (rdma_getaddrinfo(host, port, &hints, &address) ||
	    rdma_create_ep(&server, address, NULL, &queues))
		err(1, "cannot reach %s by RDMA", host);
	rdma_freeaddrinfo(address);
	region = rdma_reg_msgs(server, &buffers, sizeof(buffers));
	if (!region)
		err(1, "cannot register memory");
	for (int i = 0; i < DEPTH; i++)
		post_receive(buffers.receive[i]);
	if (rdma_connect(server, &parameters))
		err(1, "cannot connect to %s, port %s", host, port);
}

/* Sections 3.1.5.2 and 3.1.5.7. */
static void negotiate(void)
{
	struct smbd_negotiate_request *request = next_send_buffer();
	struct smbd_negotiate_response *response;
	uint32_t size;

	*request = (struct smbd_negotiate_request){
		.min_version = htole16(VERSION),
		.max_version = htole16(VERSION),
		.credits_requested = htole16(DEPTH),
		.preferred_send_size = htole32(BUFFER_SIZE),
		.max_receive_size = htole32(BUFFER_SIZE),
		.max_fragmented_size = htole32(MAX_MESSAGE),
	};
	post_send(request, sizeof(*request));
	response = (void *)await_receive(sizeof(*response), &size);
	send_credits = le16toh(response->credits_granted);
	max_send_size = MIN(le32toh(response->max_receive_size), BUFFER_SIZE);
	max_fragmented_size = MIN(le32toh(response->max_fragmented_size), MAX_MESSAGE);
	if (response->status || le16toh(response->negotiated_version) != VERSION || !send_credits ||
	    max_send_size <= DATA_OFFSET)
		errx(1, "the server refused SMB Direct 1.0: status %#x", le32toh(response->status));
	post_receive(response);
	ungranted = DEPTH;
}

static void serve(const char *host, const char *port)
{
	pthread_t thread;

	setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	connect_server(host, port);
	negotiate();
	if (pthread_create(&thread, NULL, carry_responses, NULL) ||
	    pthread_create(&thread, NULL, await_disconnect, NULL))
		errx(1, "cannot start a thread");
	carry_requests();
	rdma_disconnect(server);
	_exit(0);
}

int main(int argc, char **argv)
{
	struct sockaddr_in name = { AF_INET, .sin_addr.s_addr = htobe32(INADDR_LOOPBACK) };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	char *end = NULL;
	unsigned long port = argc == 4 ? strtoul(argv[1], &end, 10) : 0;

	if (!port || port > UINT16_MAX || *end)
		errx(2, "usage: bridge PORT SERVER SERVER_PORT");
	name.sin_port = htobe16((uint16_t)port);
	if (bind(listener, (struct sockaddr *)&name, sizeof(name)) || listen(listener, 8))
		err(1, "cannot listen on port %lu", port);
	signal(SIGCHLD, SIG_IGN);
	while ((client = accept(listener, NULL, NULL)) >= 0) {
		if (fork() == 0)
			serve(argv[2], argv[3]);
		close(client);
	}
	err(1, "cannot accept");
}
