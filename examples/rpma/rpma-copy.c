/*
 * Copies a file into a server's file with librpma: write, flush, read back and compare.
 *
 *   truncate -s 1M store
 *   verbena run -- ./rpma-copy serve 127.0.0.1 7204 store
 *   verbena run -- ./rpma-copy put 127.0.0.1 7204 FILE
 *
 * rpma_flush makes the data visible in the server's mapping. An ordinary file is durable only
 * after msync, so the server calls that once the client has gone.
 */
#include <fcntl.h>
#include <librpma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define RPMA(call) check(call, #call)

static void check(int result, const char *call)
{
	if (result == 0)
		return;
	fprintf(stderr, "%s: %s\n", call, rpma_err_2str(result));
	exit(1);
}

static _Noreturn void die(const char *message)
{
	fprintf(stderr, "%s\n", message);
	exit(1);
}

static void *map_file(const char *path, bool shared, size_t *size)
{
	int fd = open(path, shared ? O_RDWR : O_RDONLY);
	void *memory = MAP_FAILED;
	struct stat status;

	if (fd >= 0 && fstat(fd, &status) == 0)
		memory = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE,
			      shared ? MAP_SHARED : MAP_PRIVATE, fd, 0);
	if (memory == MAP_FAILED) {
		perror(path);
		exit(1);
	}
	close(fd);
	*size = status.st_size;
	return memory;
}

static struct rpma_peer *open_device(const char *address, enum rpma_util_ibv_context_type side)
{
	struct ibv_context *context;
	struct rpma_peer *peer;

	RPMA(rpma_utils_get_ibv_context(address, side, &context));
	RPMA(rpma_peer_new(context, &peer));
	return peer;
}

static void await_event(struct rpma_conn *conn, enum rpma_conn_event wanted)
{
	enum rpma_conn_event event;

	RPMA(rpma_conn_next_event(conn, &event));
	if (event != wanted)
		die(rpma_utils_conn_event_2str(event));
}

static void await_completion(struct rpma_conn *conn)
{
	struct rpma_cq *cq;
	struct ibv_wc wc;
	int result;

	RPMA(rpma_conn_get_cq(conn, &cq));
	while ((result = rpma_cq_get_wc(cq, 1, &wc, NULL)) == RPMA_E_NO_COMPLETION)
		RPMA(rpma_cq_wait(cq));
	RPMA(result);
	if (wc.status != IBV_WC_SUCCESS)
		die("the server refused an operation, or has gone");
}

static void serve(const char *address, const char *port, const char *path)
{
	struct rpma_peer *peer = open_device(address, RPMA_UTIL_IBV_CONTEXT_LOCAL);
	size_t size, descriptor_size;
	void *memory = map_file(path, true, &size);
	struct rpma_conn_req *request;
	struct rpma_mr_local *region;
	struct rpma_conn *conn;
	struct rpma_ep *endpoint;
	char descriptor[UINT8_MAX];

	RPMA(rpma_mr_reg(peer, memory, size,
			 RPMA_MR_USAGE_WRITE_DST | RPMA_MR_USAGE_READ_SRC |
				 RPMA_MR_USAGE_FLUSH_TYPE_VISIBILITY,
			 &region));
	RPMA(rpma_mr_get_descriptor_size(region, &descriptor_size));
	RPMA(rpma_mr_get_descriptor(region, descriptor));
	RPMA(rpma_ep_listen(peer, address, port, &endpoint));
	fprintf(stderr, "listening on %s port %s\n", address, port);

	RPMA(rpma_ep_next_conn_req(endpoint, NULL, &request));
	RPMA(rpma_conn_req_connect(
		&request, &(struct rpma_conn_private_data){ descriptor, descriptor_size }, &conn));
	await_event(conn, RPMA_CONN_ESTABLISHED);
	await_event(conn, RPMA_CONN_CLOSED);
	if (msync(memory, size, MS_SYNC) < 0)
		die("cannot sync the file");

	RPMA(rpma_conn_disconnect(conn));
	RPMA(rpma_conn_delete(&conn));
	RPMA(rpma_ep_shutdown(&endpoint));
	RPMA(rpma_mr_dereg(&region));
	RPMA(rpma_peer_delete(&peer));
}

static void copy(struct rpma_peer *peer, struct rpma_conn *conn, struct rpma_mr_remote *store,
		 const char *path)
{
	size_t size, room;
	void *data = map_file(path, false, &size), *echo = malloc(size);
	struct rpma_mr_local *source, *sink;

	RPMA(rpma_mr_remote_get_size(store, &room));
	if (!echo || size > room)
		die("the file is too large");
	RPMA(rpma_mr_reg(peer, data, size, RPMA_MR_USAGE_WRITE_SRC, &source));
	RPMA(rpma_mr_reg(peer, echo, size, RPMA_MR_USAGE_READ_DST, &sink));

	RPMA(rpma_write(conn, store, 0, source, 0, size, RPMA_F_COMPLETION_ON_ERROR, NULL));
	RPMA(rpma_flush(conn, store, 0, size, RPMA_FLUSH_TYPE_VISIBILITY, RPMA_F_COMPLETION_ALWAYS,
			NULL));
	await_completion(conn);
	RPMA(rpma_read(conn, sink, 0, store, 0, size, RPMA_F_COMPLETION_ALWAYS, NULL));
	await_completion(conn);
	if (memcmp(data, echo, size) != 0)
		die("what was read back differs");
	printf("wrote, flushed and read back %zu bytes\n", size);

	RPMA(rpma_mr_dereg(&source));
	RPMA(rpma_mr_dereg(&sink));
	free(echo);
}

static void put(const char *address, const char *port, const char *path)
{
	struct rpma_peer *peer = open_device(address, RPMA_UTIL_IBV_CONTEXT_REMOTE);
	struct rpma_conn_private_data descriptor;
	struct rpma_conn_req *request;
	struct rpma_mr_remote *store;
	struct rpma_conn *conn;

	RPMA(rpma_conn_req_new(peer, address, port, NULL, &request));
	RPMA(rpma_conn_req_connect(&request, NULL, &conn));
	await_event(conn, RPMA_CONN_ESTABLISHED);
	RPMA(rpma_conn_get_private_data(conn, &descriptor));
	RPMA(rpma_mr_remote_from_descriptor(descriptor.ptr, descriptor.len, &store));

	copy(peer, conn, store, path);

	RPMA(rpma_conn_disconnect(conn));
	await_event(conn, RPMA_CONN_CLOSED);
	RPMA(rpma_conn_delete(&conn));
	RPMA(rpma_mr_remote_delete(&store));
	RPMA(rpma_peer_delete(&peer));
}

int main(int argc, char **argv)
{
	if (argc == 5 && strcmp(argv[1], "serve") == 0)
		serve(argv[2], argv[3], argv[4]);
	else if (argc == 5 && strcmp(argv[1], "put") == 0)
		put(argv[2], argv[3], argv[4]);
	else
		die("usage: rpma-copy serve|put ADDRESS PORT FILE");
	return 0;
}
