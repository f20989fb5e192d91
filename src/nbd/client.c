#include "nbd/client.h"

#include "util/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define INPUT_SIZE (64 << 10)
/* Data of this length is not worth a copy to save a system call. */
#define LONG_DATA (16 << 10)
#define REPLIES_AT_ONCE 64
/* A client that holds this much outside the pool waits for its replies to leave. */
#define HEAP_SHARE (8 << 20)
#define SEND_BUFFER (2 << 20)

static_assert(INPUT_SIZE >= VB_NBD_MAX_OPTION, "the handshake needs whole messages");

enum nbd_progress {
	NEEDS_INPUT,
	ADVANCED,
	BLOCKED
};

struct vb_nbd_client *vb_nbd_client_create(int fd, struct vb_nbd_export *export, uint32_t depth)
{
	struct vb_nbd_client *client = malloc(sizeof(*client) + INPUT_SIZE);

	if (!client)
		return NULL;
	*client = (struct vb_nbd_client){ .fd = fd, .export = export, .depth = depth };
	vb_list_init(&client->requests);
	vb_list_init(&client->replies);
	vb_nbd_handshake_start(&client->handshake, &export->description);
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER }, sizeof(int));
	return client;
}

bool vb_nbd_client_is_over(const struct vb_nbd_client *client)
{
	return client->ended && !client->request_count && !client->handshake.output_length;
}

static void free_request(struct vb_nbd_client *client, struct vb_nbd_request *request)
{
	if (request->pooled) {
		vb_nvme_pool_give(&client->export->pool, request->data, request->length);
		client->pooled_count--;
	} else if (request->data) {
		free(request->data);
		client->heap_bytes -= request->length;
	}
	client->request_count--;
	vb_list_remove(&request->siblings);
	free(request);
}

void vb_nbd_client_destroy(struct vb_nbd_client *client)
{
	vb_list_for_each_safe(node, &client->requests)
		free_request(client, vb_container_of(node, struct vb_nbd_request, siblings));
	close(client->fd);
	free(client);
}

static void end_requests(struct vb_nbd_client *client)
{
	client->ended = true;
	if (client->receiving)
		free_request(client, client->receiving);
	client->receiving = NULL;
}

static enum nbd_progress drop(struct vb_nbd_client *client, const char *why)
{
	vb_warn("dropping an NBD client: %s", why);
	end_requests(client);
	return ADVANCED;
}

static enum nbd_progress negotiate(struct vb_nbd_client *client)
{
	int length;

	if (client->handshake.output_length)
		return BLOCKED;
	length = vb_nbd_handshake_step(&client->handshake, client->input + client->input_start,
				       client->input_end - client->input_start);
	if (length < 0)
		return drop(client, "it does not speak NBD's newstyle protocol");
	client->input_start += (size_t)length;
	client->ended = client->handshake.phase == VB_NBD_ABORTED;
	return length ? ADVANCED : NEEDS_INPUT;
}

/*
 * A client waits only for buffers that it holds itself. So one that has been stopped, with all the
 * pool in its hands, holds up no other.
 */
static enum nbd_progress find_buffer(struct vb_nbd_client *client, struct vb_nbd_request *request)
{
	if (request->length <= VB_NVME_MAX_TRANSFER) {
		request->data = vb_nvme_pool_take(&client->export->pool, request->length);
		request->pooled = request->data;
		client->pooled_count += request->pooled;
		if (client->pooled_count)
			return request->pooled ? ADVANCED : BLOCKED;
	}
	if (client->heap_bytes >= HEAP_SHARE)
		return BLOCKED;
	request->data = malloc(request->length);
	if (!request->data)
		return drop(client, "there is no memory for its data");
	client->heap_bytes += request->length;
	return ADVANCED;
}

static enum nbd_progress admit(struct vb_nbd_client *client,
			       const struct vb_nbd_request_header *header)
{
	struct vb_nbd_request *request = calloc(1, sizeof(*request));
	enum nbd_progress progress = ADVANCED;

	if (!request)
		return drop(client, "there is no memory for its request");
	client->request_count++;
	vb_list_append(&client->requests, &request->siblings);
	request->type = vb_get_be16(header->type);
	request->flags = vb_get_be16(header->flags);
	request->offset = vb_get_be64(header->offset);
	request->length = vb_get_be32(header->length);
	request->replies = &client->replies;
	memcpy(request->reply.cookie, header->cookie, sizeof(header->cookie));
	if (request->type <= VB_NBD_CMD_WRITE && request->length - 1 < VB_NBD_MAX_PAYLOAD)
		progress = find_buffer(client, request);
	if (progress == BLOCKED || client->ended) {
		free_request(client, request);
		return progress;
	}
	client->input_start += sizeof(*header);
	client->received = 0;
	if (request->type == VB_NBD_CMD_WRITE && request->length)
		client->receiving = request;
	else
		vb_nbd_export_start(client->export, request);
	return ADVANCED;
}

static enum nbd_progress take_header(struct vb_nbd_client *client)
{
	const struct vb_nbd_request_header *header =
		(const void *)(client->input + client->input_start);

	if (client->input_end - client->input_start < sizeof(*header))
		return NEEDS_INPUT;
	if (vb_get_be32(header->magic) != VB_NBD_REQUEST_MAGIC)
		return drop(client, "what it sent is no request");
	if (vb_get_be16(header->type) == VB_NBD_CMD_WRITE &&
	    vb_get_be32(header->length) > VB_NBD_MAX_PAYLOAD)
		return drop(client, "it sent a write of more than 32 MiB");
	if (vb_get_be16(header->type) == VB_NBD_CMD_DISC) {
		end_requests(client);
		return ADVANCED;
	}
	return client->request_count < client->depth ? admit(client, header) : BLOCKED;
}

static enum nbd_progress take_data(struct vb_nbd_client *client)
{
	struct vb_nbd_request *request = client->receiving;
	size_t length =
		VB_MIN(client->input_end - client->input_start, request->length - client->received);

	memcpy(request->data + client->received, client->input + client->input_start, length);
	client->input_start += length;
	client->received += (uint32_t)length;
	if (client->received < request->length)
		return NEEDS_INPUT;
	client->receiving = NULL;
	vb_nbd_export_start(client->export, request);
	return ADVANCED;
}

/* The rest of a write goes straight to its buffer. After a long one, another is likely. */
static void read_socket(struct vb_nbd_client *client)
{
	const struct vb_nbd_request *request = client->receiving;
	size_t kept = client->input_end - client->input_start;
	struct iovec parts[2] = { { 0 }, { client->input + kept, INPUT_SIZE - kept } };
	ssize_t count;

	memmove(client->input, client->input + client->input_start, kept);
	client->input_start = 0;
	client->input_end = kept;
	if (request)
		parts[0] = (struct iovec){ request->data + client->received,
					   request->length - client->received };
	if (request && request->length >= LONG_DATA)
		parts[1].iov_len = sizeof(struct vb_nbd_request_header);
	count = recvmsg(client->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, 0);
	if (count == 0 || (count < 0 && errno != EAGAIN))
		end_requests(client);
	client->readable = count > 0 && (client->hung_up ||
					 (size_t)count == parts[0].iov_len + parts[1].iov_len);
	if (count <= 0)
		return;
	client->received += (uint32_t)VB_MIN((size_t)count, parts[0].iov_len);
	client->input_end += (size_t)count - VB_MIN((size_t)count, parts[0].iov_len);
}

bool vb_nbd_client_receive(struct vb_nbd_client *client)
{
	bool any = false;

	for (; !client->ended; any = true) {
		enum nbd_progress progress;

		if (client->handshake.phase != VB_NBD_TRANSMISSION)
			progress = negotiate(client);
		else
			progress = client->receiving ? take_data(client) : take_header(client);
		if (progress == BLOCKED || (progress == NEEDS_INPUT && !client->readable))
			break;
		if (progress == NEEDS_INPUT)
			read_socket(client);
	}
	return any;
}

/* Leaves out the `sent` bytes at the start. What a broken socket is given counts as sent. */
static void write_socket(struct vb_nbd_client *client, struct iovec *parts, size_t count)
{
	size_t skip = client->sent, total = 0;
	ssize_t written = 0;

	for (size_t i = 0; i < count; i++) {
		size_t gone = VB_MIN(skip, parts[i].iov_len);

		parts[i].iov_base = (uint8_t *)parts[i].iov_base + gone;
		parts[i].iov_len -= gone;
		skip -= gone;
		total += parts[i].iov_len;
	}
	if (!client->broken)
		written = sendmsg(client->fd,
				  &(struct msghdr){ .msg_iov = parts, .msg_iovlen = count },
				  MSG_NOSIGNAL);
	if (written < 0 && errno != EAGAIN) {
		client->broken = true;
		end_requests(client);
	}
	written = client->broken ? (ssize_t)total : VB_MAX(written, 0);
	client->writable = (size_t)written == total;
	client->sent += (size_t)written;
}

static void send_handshake(struct vb_nbd_client *client)
{
	struct vb_nbd_handshake *handshake = &client->handshake;

	write_socket(client, &(struct iovec){ handshake->output, handshake->output_length }, 1);
	if (client->sent == handshake->output_length)
		client->sent = handshake->output_length = 0;
}

static size_t data_length(const struct vb_nbd_request *request)
{
	return request->type == VB_NBD_CMD_READ && !request->error ? request->length : 0;
}

static void send_replies(struct vb_nbd_client *client)
{
	struct vb_nbd_request *requests[REPLIES_AT_ONCE];
	struct iovec parts[2 * REPLIES_AT_ONCE];
	size_t count = 0, part_count = 0;

	vb_list_for_each(node, &client->replies) {
		struct vb_nbd_request *request = vb_container_of(node, struct vb_nbd_request, link);

		vb_put_be32(request->reply.magic, VB_NBD_SIMPLE_REPLY_MAGIC);
		vb_put_be32(request->reply.error, request->error);
		parts[part_count++] = (struct iovec){ &request->reply, sizeof(request->reply) };
		if (data_length(request))
			parts[part_count++] = (struct iovec){ request->data, request->length };
		requests[count++] = request;
		if (count == REPLIES_AT_ONCE)
			break;
	}
	write_socket(client, parts, part_count);
	for (size_t i = 0; i < count; i++) {
		size_t length = sizeof(requests[i]->reply) + data_length(requests[i]);

		if (client->sent < length)
			break;
		client->sent -= length;
		vb_list_remove(&requests[i]->link);
		free_request(client, requests[i]);
	}
}

bool vb_nbd_client_send(struct vb_nbd_client *client)
{
	if (!client->writable && !client->broken)
		return false;
	if (client->handshake.output_length)
		send_handshake(client);
	else if (!vb_list_empty(&client->replies))
		send_replies(client);
	else
		return false;
	return true;
}
