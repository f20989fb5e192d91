#include "support.h"

#include <sys/socket.h>
#include <sys/un.h>

extern const struct test_case object_cases[], traffic_cases[];

const struct topic topics[] = { { "objects", object_cases }, { "traffic", traffic_cases }, { 0 } };

struct end *owner, *importer;
struct handles owners;

static const struct sockaddr_un mailbox = { AF_UNIX, "context.socket" };

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

static int do_listen(void *object, void *args)
{
	int *fd = args;

	(void)object;
	unlink(mailbox.sun_path);
	*fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	return bind(*fd, (const struct sockaddr *)&mailbox, sizeof(mailbox)) ? errno : 0;
}

static int do_send_context(void *object, void *args)
{
	const struct end *end = object;
	union rights rights = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_name = (void *)&mailbox,
				  .msg_namelen = sizeof(mailbox),
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), err;

	*(struct handles *)args = (struct handles){ end->pd->handle, end->mr->handle };
	memcpy(CMSG_DATA(&rights.header), &device->cmd_fd, sizeof(int));
	err = sendmsg(fd, &message, 0) < 0 ? errno : 0;
	close(fd);
	return err;
}

static int do_import_context(void *object, void *args)
{
	static struct ibv_context *previous;
	union rights rights = { 0 };
	struct msghdr message = { .msg_control = &rights, .msg_controllen = sizeof(rights) };
	int listener = *(int *)args, fd;

	(void)object;
	if (recvmsg(listener, &message, MSG_CMSG_CLOEXEC) < 0)
		return errno;
	close(listener);
	memcpy(&fd, CMSG_DATA(&rights.header), sizeof(fd));
	if (previous)
		ibv_close_device(previous);
	device = previous = ibv_import_device(fd);
	return device ? 0 : errno;
}

struct end *open_importer(int node)
{
	struct end bare = { .node = node }, *end;
	int listener = -1;

	assert_ok(on_node(&bare, do_listen, &listener));
	assert_ok(on_node(owner, do_send_context, &owners));
	assert_ok(on_node(&bare, do_import_context, &listener));
	spec.pd_handle = owners.pd;
	end = open_end(node);
	spec.pd_handle = 0;
	return end;
}

void set_up(void)
{
	here = open_end(0);
	owner = open_end(1);
	importer = open_importer(2);
	connect_ends(here, importer);
	expect_working(here, importer);
	fill(importer, 0, 100 + headroom(), 0);
}

static int do_import_region(void *object, void *args)
{
	struct end *end = object;
	uint32_t *handle_then_key = args;

	end->extra_mr = ibv_import_mr(end->pd, *handle_then_key);
	if (!end->extra_mr)
		return errno;
	*handle_then_key = end->extra_mr->lkey;
	return end->extra_mr->length == BUFFER_BYTES && !end->extra_mr->addr ? 0 : EBADMSG;
}

uint32_t import_region(struct end *end)
{
	uint32_t handle_then_key = owners.mr;

	assert_ok(on_node(end, do_import_region, &handle_then_key));
	return handle_then_key;
}

static int do_unimport_region(void *object, void *args)
{
	struct end *end = object;

	(void)args;
	ibv_unimport_mr(end->extra_mr);
	end->extra_mr = NULL;
	return 0;
}

void unimport_region(struct end *end)
{
	assert_ok(end_call(end, do_unimport_region, NULL, 0));
}

void borrow(struct end *end, struct end *peer, const struct end *lender)
{
	end->self.buffer = peer->peer.buffer = lender->self.buffer;
	end->lkey = peer->peer.key = lender->lkey;
}
