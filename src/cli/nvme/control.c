#include "cli/nvme/control.h"

#include "hub/protocol/rundir.h"
#include "util/log.h"
#include "util/random.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PATTERN "nvme-*.control"
#define BACKLOG 16
/* The longest that a command which has been stopped can hold up the admin queues. */
#define CALLER_TIME (500 * VB_MS)

/* If the path is too long for a socket, it leads through `dir_fd`. */
static struct sockaddr_un address_of(const char *dir, int dir_fd, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const int room = sizeof(address.sun_path);

	if (snprintf(address.sun_path, room, "%s/%s", dir, name) >= room)
		snprintf(address.sun_path, room, "/proc/self/fd/%d/%.80s", dir_fd, name);
	return address;
}

static void set_patience(int fd, vb_time patience)
{
	struct timeval timeout = { patience / VB_SECOND, patience % VB_SECOND / VB_US };

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
}

static void send_object(int fd, json_object *object)
{
	const char *text = json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN);

	if (text)
		send(fd, text, strlen(text), MSG_NOSIGNAL);
	shutdown(fd, SHUT_WR);
}

/* Returns a descriptor, or a negative errno. It removes the socket of a target that was killed. */
static int dial(const char *dir, int dir_fd, const char *name, vb_time patience)
{
	struct sockaddr_un address = address_of(dir, dir_fd, name);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), err;

	if (fd < 0)
		return vb_negative_errno(errno);
	set_patience(fd, patience);
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	err = vb_negative_errno(errno);
	if (err == -ECONNREFUSED)
		unlinkat(dir_fd, name, 0);
	close(fd);
	return err;
}

static void ask(int fd, const char *name, json_object *request, json_object *answers)
{
	json_object *answer;

	send_object(fd, request);
	errno = 0;
	answer = json_object_from_fd(fd);
	if (answer)
		json_object_array_add(answers, answer);
	else if (errno == EAGAIN)
		vb_warn("the NVMe target with process id %ld does not answer; is it stopped?",
			strtol(name + strlen("nvme-"), NULL, 10));
}

static int is_control_socket(const struct dirent *entry)
{
	return fnmatch(PATTERN, entry->d_name, 0) == 0;
}

/* Without a request it only sweeps. */
static void visit_all(const char *dir, json_object *request, vb_time patience, json_object *answers)
{
	int dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct dirent **entries = NULL;
	int count = scandir(dir, &entries, is_control_socket, versionsort);

	for (int i = 0; i < count; i++) {
		int fd = dial(dir, dir_fd, entries[i]->d_name, patience);

		if (fd >= 0 && request)
			ask(fd, entries[i]->d_name, request, answers);
		if (fd >= 0)
			close(fd);
		free(entries[i]);
	}
	free(entries);
	if (dir_fd >= 0)
		close(dir_fd);
}

json_object *vb_nvme_control_request(const char *command)
{
	json_object *request = json_object_new_object();

	vb_json_string(request, "command", command);
	return request;
}

json_object *vb_nvme_control_ask_all(const char *dir, json_object *request, vb_time patience)
{
	json_object *answers = json_object_new_array();

	visit_all(dir, request, patience, answers);
	json_object_put(request);
	return answers;
}

static void on_caller(struct vb_watch *watch, uint32_t events VB_UNUSED)
{
	struct vb_nvme_control *control = vb_container_of(watch, struct vb_nvme_control, watch);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	json_object *request, *answer;

	if (fd < 0)
		return;
	set_patience(fd, CALLER_TIME);
	request = json_object_from_fd(fd);
	if (request) {
		answer = control->answer(control, request);
		send_object(fd, answer);
		json_object_put(answer);
		json_object_put(request);
	}
	close(fd);
}

/* It gets its name only once it listens, or a visitor might take it for a dead one. */
static int listen_in(struct vb_nvme_control *control, const char *dir)
{
	struct sockaddr_un address;
	char draft[sizeof(control->name) + 1];
	int err = 0;

	snprintf(control->name, sizeof(control->name), "nvme-%d-%08x.control", getpid(),
		 (unsigned)vb_entropy());
	snprintf(draft, sizeof(draft), ".%s", control->name);
	address = address_of(dir, control->dir_fd, draft);
	control->watch.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (control->watch.fd < 0 ||
	    bind(control->watch.fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(control->watch.fd, BACKLOG) < 0 ||
	    renameat(control->dir_fd, draft, control->dir_fd, control->name) < 0)
		err = vb_fail(errno,
			      "'verbena stat' and 'verbena nvme ana' will not find this target: "
			      "cannot listen in %s",
			      dir);
	unlinkat(control->dir_fd, draft, 0);
	return err;
}

void vb_nvme_control_open(struct vb_nvme_control *control, const char *dir, struct vb_loop *loop)
{
	control->watch = (struct vb_watch){ -1, on_caller };
	control->dir_fd = vb_rundir_open(dir);
	if (control->dir_fd < 0)
		return;
	visit_all(dir, NULL, VB_MS, NULL);
	if (listen_in(control, dir) == 0)
		vb_loop_watch(loop, &control->watch, EPOLLIN);
}

void vb_nvme_control_close(struct vb_nvme_control *control)
{
	if (control->dir_fd < 0)
		return;
	unlinkat(control->dir_fd, control->name, 0);
	close(control->dir_fd);
	if (control->watch.fd >= 0)
		close(control->watch.fd);
}
