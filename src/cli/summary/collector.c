#include "cli/summary/collector.h"

#include "hub/protocol/faults.h"
#include "hub/protocol/observer.h"
#include "hub/protocol/protocol.h"
#include "util/list.h"
#include "util/log.h"
#include "util/memfd.h"
#include "util/random.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A socket that is watched: a listener, or the connection of one open device. */
struct source {
	struct vb_list link;
	int fd;
	bool listens;
	int outer_fd; /* to the observer that we run under ourselves, or -1 */
	int queue_mem_fd;
	enum vb_kind kind;
};

struct seen_fabric {
	struct vb_list link;
	ino_t inode;
	struct vb_fabric_block *block;
	uint64_t earlier_hits;
};

struct vb_collector {
	int epoll_fd;
	char *path, *outer_path;
	vb_time started_at;
	struct vb_list sources, fabrics;
	struct vb_totals totals;
};

/* Takes `fd` whatever happens. */
static bool add_source(struct vb_collector *collector, int fd, bool listens)
{
	struct source *source = malloc(sizeof(*source));
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = source };

	if (!source || epoll_ctl(collector->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0) {
		free(source);
		close(fd);
		return false;
	}
	*source = (struct source){ .fd = fd, .listens = listens, .queue_mem_fd = -1 };
	source->outer_fd = listens ? -1 : vb_observer_connect(collector->outer_path);
	vb_list_append(&collector->sources, &source->link);
	return true;
}

static void add_counters(struct vb_totals *totals, const struct source *source)
{
	size_t size;
	const struct vb_queue_mem *queue_mem = vb_observe_queue_mem(source->queue_mem_fd, &size);
	uint64_t own[VB_COUNTER_COUNT] = { 0 }, shared;

	if (!queue_mem)
		return;
	vb_queue_mem_sum_counters(queue_mem, own);
	munmap((void *)queue_mem, size);
	for (size_t i = 0; i < VB_COUNTER_COUNT; i++)
		totals->counters[i] += own[i];
	shared = own[VB_COUNTER_SHM_MAPPED_BYTES] + own[VB_COUNTER_SHM_CROSS_COPY_BYTES] +
		 own[VB_COUNTER_SHM_RING_BYTES];
	if (source->kind != VB_KIND_IB && own[VB_COUNTER_REQUEST_BYTES] > shared)
		*(source->kind == VB_KIND_IWARP ? &totals->iwarp_bytes : &totals->roce_bytes) +=
			own[VB_COUNTER_REQUEST_BYTES] - shared;
}

static void remove_source(struct vb_collector *collector, struct source *source)
{
	add_counters(&collector->totals, source);
	epoll_ctl(collector->epoll_fd, EPOLL_CTL_DEL, source->fd, NULL);
	vb_close_all((int[]){ source->fd, source->outer_fd, source->queue_mem_fd }, 3);
	vb_list_remove(&source->link);
	free(source);
}

static uint64_t count_hits(const struct vb_fabric_block *block)
{
	uint64_t hits = 0;

	for (size_t i = 0; i < VB_FAULT_TALLIES; i++)
		hits += vb_load(&block->shared.tallies[i].hits);
	return hits;
}

static void add_fabric(struct vb_collector *collector, int fd)
{
	struct seen_fabric *fabric;
	struct stat status;

	if (fstat(fd, &status) < 0 || (size_t)status.st_size < sizeof(*fabric->block))
		return;
	vb_list_for_each(node, &collector->fabrics)
		if (vb_container_of(node, struct seen_fabric, link)->inode == status.st_ino)
			return;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric || !(fabric->block = vb_memfd_map(fd, sizeof(*fabric->block)))) {
		free(fabric);
		return;
	}
	fabric->inode = status.st_ino;
	if (vb_load(&fabric->block->shared.epoch) < collector->started_at)
		fabric->earlier_hits = count_hits(fabric->block);
	vb_list_append(&collector->fabrics, &fabric->link);
}

static void take_message(struct vb_collector *collector, struct source *source)
{
	struct vb_observer_note note = { 0 };
	struct vb_message message = { .body = &note, .size = sizeof(note) };
	int err = vb_message_receive(source->fd, &message);

	if (err == -EIO) {
		remove_source(collector, source);
	} else if (err == -EMFILE) {
		vb_log_failure(EMFILE, "the summary leaves out a process");
	} else if (!err && note.layout != VB_LAYOUT) {
		vb_warn("the summary leaves out a process that uses another version of Verbena");
	} else if (!err && message.fd_count == 1) {
		vb_observer_show(source->outer_fd, message.header.type, note.kind, message.fds[0]);
		if (message.header.type == VB_OBSERVER_FABRIC) {
			add_fabric(collector, message.fds[0]);
		} else if (source->queue_mem_fd < 0) {
			source->queue_mem_fd = message.fds[--message.fd_count];
			source->kind = note.kind;
			collector->totals.opens++;
		}
	}
	vb_close_all(message.fds, message.fd_count);
}

/* Only root's programs can have become another user. */
static void take_connection(struct vb_collector *collector, struct source *listener)
{
	int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd < 0 && errno == EMFILE) {
		vb_log_failure(errno, "the summary leaves out all later processes");
		remove_source(collector, listener);
	} else if (fd >= 0 && (geteuid() == 0 || vb_socket_peer(fd) >= 0)) {
		add_source(collector, fd, false);
	} else {
		vb_close_all(&fd, 1);
	}
}

void vb_collector_serve(struct vb_collector *collector)
{
	struct epoll_event event;

	while (epoll_wait(collector->epoll_fd, &event, 1, 0) == 1) {
		struct source *source = event.data.ptr;

		if (source->listens)
			take_connection(collector, source);
		else
			take_message(collector, source);
	}
}

static bool listen_at(struct vb_collector *collector, const struct sockaddr_un *address,
		      socklen_t length)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd >= 0 && bind(fd, (const struct sockaddr *)address, length) == 0 &&
	    listen(fd, SOMAXCONN) == 0)
		return add_source(collector, fd, true);
	vb_close_all(&fd, 1);
	return false;
}

static bool start_listening(struct vb_collector *collector, const char *dir)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int dir_fd = open(dir, O_PATH | O_CLOEXEC);
	bool listening;

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", dir_fd,
		 basename(collector->path));
	listening = dir_fd >= 0 && listen_at(collector, &address, sizeof(address)) &&
		    listen_at(collector, &address,
			      vb_observer_abstract_address(&address, collector->path));
	vb_close_all(&dir_fd, 1);
	return listening;
}

struct vb_collector *vb_collector_open(const char *dir)
{
	struct vb_collector *collector = calloc(1, sizeof(*collector));
	const char *outer_path = getenv(VB_OBSERVER_VARIABLE);

	if (!collector || asprintf(&collector->path, "%s/verbena-summary-%016llx", dir,
				   (unsigned long long)vb_entropy()) < 0) {
		vb_log_failure(ENOMEM, "cannot keep a summary");
		free(collector);
		return NULL;
	}
	collector->outer_path = outer_path ? strdup(outer_path) : NULL;
	collector->started_at = vb_now();
	collector->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	vb_list_init(&collector->sources);
	vb_list_init(&collector->fabrics);
	if (start_listening(collector, dir) &&
	    setenv(VB_OBSERVER_VARIABLE, collector->path, 1) == 0)
		return collector;
	vb_log_failure(errno, "cannot listen in the runtime directory %s", dir);
	vb_collector_close(collector, &(struct vb_totals){ 0 });
	return NULL;
}

int vb_collector_fd(const struct vb_collector *collector)
{
	return collector->epoll_fd;
}

void vb_collector_close(struct vb_collector *collector, struct vb_totals *totals)
{
	unlink(collector->path);
	vb_collector_serve(collector);
	vb_list_for_each_safe(node, &collector->sources)
		remove_source(collector, vb_container_of(node, struct source, link));
	vb_list_for_each_safe(node, &collector->fabrics) {
		struct seen_fabric *fabric = vb_container_of(node, struct seen_fabric, link);
		uint64_t hits = count_hits(fabric->block);

		collector->totals.faults_struck += hits - VB_MIN(hits, fabric->earlier_hits);
		munmap(fabric->block, sizeof(*fabric->block));
		free(fabric);
	}
	*totals = collector->totals;
	close(collector->epoll_fd);
	free(collector->path);
	free(collector->outer_path);
	free(collector);
}
