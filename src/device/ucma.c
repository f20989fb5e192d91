/*
 * An event channel is the read end of a pipe from the hub, which runs its commands. The pipe gives
 * it all that a program may expect of the kernel's device: poll and epoll, O_NONBLOCK, EINTR,
 * cancellation, and the end of its ids when the last copy is closed.
 */
#include "device/ucma.h"

#include "device/process.h"
#include "hub/protocol/cm.h"
#include "memory/proc.h"
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define READER_PATIENCE (50 * VB_MS)

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static struct vb_hub_client *_Atomic hub_client;
static atomic_uint takers; /* threads that have read a channel's byte, and now fetch the event */

static void drop_client_in_child(void)
{
	struct vb_hub_client *client = atomic_exchange(&hub_client, NULL);

	pthread_mutex_init(&opening, NULL);
	takers = 0;
	if (client)
		vb_hub_client_close(client);
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, drop_client_in_child);
}

static int open_client(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct vb_config *config = vb_config_get();
	struct vb_hub_client *client;
	int err = 0;

	if (!config)
		return vb_negative_errno(errno);
	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&opening);
	if (!hub_client || vb_hub_client_is_lost(hub_client)) {
		err = vb_hub_client_open(&client, config);
		if (!err)
			hub_client = client;
	}
	pthread_mutex_unlock(&opening);
	return err;
}

static int open_channel(int flags)
{
	struct vb_call call = { .type = VB_CM_OPEN };
	int err = open_client(), fd;

	if (!err)
		err = vb_hub_client_call(hub_client, &call);
	if (err)
		return err;
	if (call.reply_fd_count != 1)
		return -EMFILE;
	fd = call.reply_fds[0];
	if (!(flags & O_CLOEXEC))
		fcntl(fd, F_SETFD, 0);
	if (flags & O_NONBLOCK)
		fcntl(fd, F_SETFL, O_NONBLOCK);
	return fd;
}

int vb_ucma_open(int flags)
{
	int cancel_state, fd;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	fd = open_channel(flags);
	pthread_setcancelstate(cancel_state, NULL);
	return fd;
}

void vb_ucma_set_device_failed(unsigned device, bool failed)
{
	struct vb_cm_device_state state = { (uint8_t)device, failed };
	struct vb_call call = { .type = VB_CM_DEVICE_STATE,
				.request = &state,
				.request_size = sizeof(state) };

	if (hub_client)
		vb_hub_client_call(hub_client, &call);
}

/* Unlike fstat, whose hook disguises a channel. */
uint64_t vb_ucma_inode(int fd)
{
	struct stat status;

	if (fd < 0 || fstatat(fd, "", &status, AT_EMPTY_PATH) < 0 ||
	    !vb_ucma_is_channel(status.st_mode))
		return 0;
	return status.st_ino;
}

bool vb_ucma_is_channel(mode_t mode)
{
	return mode == (S_IFIFO | VB_CHANNEL_MODE);
}

/*
 * The events behind a channel's byte have gone, so poll must stop reporting it. Another thread
 * may take the byte first: vmsplice, unlike read, can decline to block on a blocking pipe.
 */
static void withdraw_signal(int fd, uint64_t inode)
{
	struct vb_call call = { .type = VB_CM_RESIGNAL,
				.request = &inode,
				.request_size = sizeof(inode) };
	char sink[8];

	vmsplice(fd, &(struct iovec){ sink, sizeof(sink) }, 1, SPLICE_F_NONBLOCK);
	vb_hub_client_call(hub_client, &call);
}

/* `fd` is a negative errno if the socket could not be received. */
static void take_socket(struct vb_ucma_reply *reply, bool is_event, int fd)
{
	int err = fd < 0 ? fd : vb_process_take_over(&reply->handover, fd);

	if (err && is_event) {
		reply->response.event.event = VB_CMA_CONNECT_ERROR;
		reply->response.event.status = err;
	} else if (err) {
		reply->status = err;
	}
}

static int call_hub(int fd, const struct vb_ucma_request *request, struct vb_ucma_reply *reply)
{
	struct vb_call call = { .type = VB_CM_COMMAND,
				.request = request,
				.request_size = sizeof(*request),
				.reply = reply,
				.reply_size = sizeof(*reply) };
	int err = vb_hub_client_call(hub_client, &call);

	/* The hub has acted all the same, and an event must not be lost with its socket. */
	if (err && err != -EMFILE)
		return err;
	if (err || call.reply_fd_count)
		take_socket(reply, request->header.cmd == RDMA_USER_CM_CMD_GET_EVENT,
			    err ? err : call.reply_fds[0]);
	if (reply->stale && request->old_channel)
		withdraw_signal((int)request->args.migrate_id.fd, request->old_channel);
	else if (reply->stale)
		withdraw_signal(fd, request->channel);
	return reply->status;
}

static int run(int fd, const struct vb_ucma_request *request, struct vb_ucma_reply *reply)
{
	int cancel_state, err;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	err = call_hub(fd, request, reply);
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}

static int read_event(int fd, const struct vb_ucma_request *request, struct vb_ucma_reply *reply)
{
	int err;

	do {
		char signal;
		ssize_t count = read(fd, &signal, 1);

		if (count < 0)
			return vb_negative_errno(errno);
		/* At the end of the pipe the hub has died, and the call says so. */
		takers++;
		err = run(fd, request, reply);
		takers--;
	} while (err == -EAGAIN);
	return err;
}

static void close_copy(void *fd)
{
	close(*(int *)fd);
}

/*
 * Like a call inside the kernel, a wait keeps its channel open. rping closes its channel under a
 * waiting thread, and exits with an error if that thread returns.
 */
static int await_event(int fd, const struct vb_ucma_request *request, struct vb_ucma_reply *reply)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0), err;

	if (copy < 0)
		return read_event(fd, request, reply);
	pthread_cleanup_push(close_copy, &copy);
	err = read_event(copy, request, reply);
	pthread_cleanup_pop(true);
	return err;
}

/* It may pass from either state to the other between two looks. */
static bool is_coming(int32_t reader)
{
	return takers || vb_thread_is_running(reader) || takers;
}

/*
 * An id takes its unread events with it. Another thread that has just seen one by poll would then
 * block in its read for ever. In Linux the gap between its two calls is about a microsecond; here
 * it includes a call to the hub, so a reader that is on its way goes first.
 */
static int destroy_id(int fd, struct vb_ucma_request *request, struct vb_ucma_reply *reply)
{
	vb_time deadline = vb_now() + READER_PATIENCE;
	int err;

	if (fcntl(fd, F_GETFL) & O_NONBLOCK)
		request->thread = 0;
	while ((err = run(fd, request, reply)) == -EAGAIN && request->thread) {
		if (is_coming(reply->reader) && vb_now() < deadline)
			vb_sleep(50 * VB_US);
		else
			request->thread = 0;
	}
	return err;
}

/* Returns false for a command that has no response. */
static bool find_response(const struct vb_ucma_request *request, void **response)
{
	switch (request->header.cmd) {
	case RDMA_USER_CM_CMD_CREATE_ID:
		*response = vb_pointer(request->args.create_id.response);
		return true;
	case RDMA_USER_CM_CMD_DESTROY_ID:
	case RDMA_USER_CM_CMD_QUERY_ROUTE:
	case RDMA_USER_CM_CMD_INIT_QP_ATTR:
	case RDMA_USER_CM_CMD_GET_EVENT:
	case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
	case RDMA_USER_CM_CMD_LEAVE_MCAST:
	case RDMA_USER_CM_CMD_MIGRATE_ID:
		/* All these begin with it. */
		*response = vb_pointer(request->args.get_event.response);
		return true;
	default:
		return false;
	}
}

/* Adds what the hub cannot reach by itself: the program's memory and descriptors. */
static int follow_references(struct vb_ucma_request *request)
{
	const struct rdma_ucm_set_option *option = &request->args.set_option;

	if (request->header.cmd == RDMA_USER_CM_CMD_SET_OPTION && option->optlen) {
		if (!option->optval)
			return -EFAULT;
		memcpy(&request->option, vb_pointer(option->optval),
		       VB_MIN(option->optlen, sizeof(request->option)));
	} else if (request->header.cmd == RDMA_USER_CM_CMD_MIGRATE_ID) {
		request->old_channel = vb_ucma_inode((int)request->args.migrate_id.fd);
		if (!request->old_channel)
			return -EINVAL;
	}
	return 0;
}

static int read_request(struct vb_ucma_request *request, const char *data, size_t size)
{
	if (size < sizeof(request->header))
		return -EINVAL;
	memcpy(&request->header, data, sizeof(request->header));
	if (sizeof(request->header) + request->header.in > size)
		return -EINVAL;
	memcpy(&request->args, data + sizeof(request->header),
	       VB_MIN(request->header.in, sizeof(request->args)));
	return follow_references(request);
}

int vb_ucma_write(int fd, const void *data, size_t size)
{
	struct vb_ucma_request request;
	struct vb_ucma_reply reply = { 0 };
	void *response = NULL;
	int err;

	/* As in Linux, a forked child cannot use its parent's channels. */
	if (!hub_client)
		return -EACCES;
	memset(&request, 0, sizeof(request));
	request.channel = vb_ucma_inode(fd);
	request.thread = gettid();
	err = read_request(&request, data, size);
	if (err)
		return err;
	if (find_response(&request, &response) && !response)
		return -EFAULT;
	if (request.header.cmd == RDMA_USER_CM_CMD_GET_EVENT)
		err = await_event(fd, &request, &reply);
	else if (request.header.cmd == RDMA_USER_CM_CMD_DESTROY_ID)
		err = destroy_id(fd, &request, &reply);
	else
		err = run(fd, &request, &reply);
	if (!err && response)
		memcpy(response, &reply.response, VB_MIN(reply.response_size, request.header.out));
	return err;
}
