#include "suite.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

struct message {
	ptrdiff_t function; /* from node_serve, since each process has its own addresses */
	size_t object_size, args_size;
	int result;
	_Alignas(16) char object[1024];
	_Alignas(16) char args[1024];
};

struct ibv_context *device;

static const char *launcher = "";
static struct {
	pid_t pid;
	int fd;
} nodes[NODES];

int device_open(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	if (!list || !list[0])
		return ENODEV;
	if (list[0]->transport_type == IBV_TRANSPORT_IWARP) {
		/* A QP that librdmacm connects must be on librdmacm's own context. */
		struct ibv_context **contexts = rdma_get_devices(NULL);

		if (contexts) {
			device = contexts[0];
			rdma_free_devices(contexts);
		}
	} else {
		device = ibv_open_device(list[0]);
	}
	ibv_free_device_list(list);
	return device ? 0 : errno;
}

int node_serve(int fd)
{
	struct message message;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (device_open()) {
		perror("the peer cannot open its device");
		return 1;
	}
	while (recv(fd, &message, sizeof(message), 0) == sizeof(message)) {
		node_function *function =
			(node_function *)((intptr_t)node_serve + message.function);

		message.result = function(message.object, message.args);
		if (send(fd, &message, sizeof(message), MSG_NOSIGNAL) < 0)
			return 1;
	}
	return 0;
}

void nodes_configure(const char *command)
{
	launcher = command;
}

static void node_start(int node)
{
	char program[PATH_MAX] = "", line[2 * PATH_MAX];
	int fds[2];

	assert_true(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds));
	snprintf(line, sizeof(line), "exec %s '%s' --serve %d", launcher, program, fds[1]);
	nodes[node].pid = fork();
	if (nodes[node].pid == 0) {
		fcntl(fds[1], F_SETFD, 0);
		execl("/bin/sh", "sh", "-c", line, NULL);
		_exit(127);
	}
	assert_true(nodes[node].pid > 0);
	close(fds[1]);
	nodes[node].fd = fds[0];
}

void node_begin(int node, node_function *function, void *object, size_t object_size, void *args,
		size_t args_size)
{
	struct message message = { .function = (intptr_t)function - (intptr_t)node_serve };

	assert_true(object_size <= sizeof(message.object) && args_size <= sizeof(message.args));
	if (!node_is_alive(node))
		node_start(node);
	memcpy(message.object, object, object_size);
	if (args)
		memcpy(message.args, args, args_size);
	send(nodes[node].fd, &message, sizeof(message), MSG_NOSIGNAL);
}

int node_end(int node, void *object, size_t object_size, void *args, size_t args_size)
{
	struct pollfd answer = { .fd = nodes[node].fd, .events = POLLIN };
	struct message message = { 0 };
	bool answered = poll(&answer, 1, 2 * PATIENCE_MS) == 1;

	if (!answered || recv(answer.fd, &message, sizeof(message), 0) != sizeof(message)) {
		node_kill(node);
		fail_msg("peer %d %s", node, answered ? "died" : "hangs");
	}
	memcpy(object, message.object, object_size);
	if (args)
		memcpy(args, message.args, args_size);
	return message.result;
}

int node_call(int node, node_function *function, void *object, size_t object_size, void *args,
	      size_t args_size)
{
	if (node == 0)
		return function(object, args);
	node_begin(node, function, object, object_size, args, args_size);
	return node_end(node, object, object_size, args, args_size);
}

bool node_is_alive(int node)
{
	return node == 0 || nodes[node].pid > 0;
}

pid_t node_pid(int node)
{
	return node ? nodes[node].pid : getpid();
}

void node_stop(int node)
{
	assert_true(nodes[node].pid > 0);
	assert_ok(kill(nodes[node].pid, SIGSTOP));
	assert_int_equal(waitpid(nodes[node].pid, NULL, WUNTRACED), nodes[node].pid);
}

void node_continue(int node)
{
	if (nodes[node].pid > 0)
		kill(nodes[node].pid, SIGCONT);
}

int node_reap(int node)
{
	int status = -1;

	close(nodes[node].fd);
	waitpid(nodes[node].pid, &status, 0);
	nodes[node].pid = 0;
	return status;
}

void node_kill(int node)
{
	assert_true(nodes[node].pid > 0);
	kill(nodes[node].pid, SIGKILL);
	node_reap(node);
}

bool nodes_finish(void)
{
	bool clean = true;

	for (int node = 1; node < NODES; node++)
		if (node_is_alive(node) && node_reap(node) != 0)
			clean = false;
	return clean;
}
