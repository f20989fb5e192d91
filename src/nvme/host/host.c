/* Making a host, and ending it. */
#include "nvme/host/host.h"

#include "nvme/host/discover.h"
#include "util/log.h"
#include "util/std_fds.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define DEFAULT_DEPTH 32
#define MAX_DEPTH 4096
#define DEFAULT_BUFFER_SIZE (1 << 20)
#define DEFAULT_RECONNECT_MS 60000
#define DEFAULT_IO_TIMEOUT_MS 30000

static_assert(sizeof(struct vb_nvme_options) == 3 * sizeof(char *) + sizeof(size_t) + 48,
	      "programs were built with this size");

static int make_memory(struct vb_nvme_host *host)
{
	size_t ranges_at = vb_align_up(host->buffer_size, sizeof(*host->ranges));

	host->pages_at = vb_align_up(ranges_at + host->tag_count * sizeof(*host->ranges),
				     VB_NVME_SESSION_PAGE);
	if (host->buffer_size > SIZE_MAX / 2 ||
	    vb_nvme_region_map(&host->memory,
			       host->pages_at + (size_t)VB_NVME_MAX_PATHS * VB_NVME_SESSION_PAGE))
		return vb_fail(ENOMEM, "cannot make a buffer of %zu bytes", host->buffer_size);
	host->ranges = (struct nvme_dsm_range *)(host->memory.base + ranges_at);
	return 0;
}

static int init_host(struct vb_nvme_host *host, const struct vb_nvme_options *options)
{
	host->buffer_size = options->buffer_size ? options->buffer_size : DEFAULT_BUFFER_SIZE;
	host->io_timeout =
		(options->io_timeout_ms ? options->io_timeout_ms : DEFAULT_IO_TIMEOUT_MS) * VB_MS;
	host->paths.reconnect_time =
		(options->reconnect_ms ? options->reconnect_ms : DEFAULT_RECONNECT_MS) * VB_MS;
	host->tag_count = VB_MIN(options->depth ? options->depth : DEFAULT_DEPTH, MAX_DEPTH);
	host->tags = calloc(host->tag_count, sizeof(*host->tags));
	host->free_tags = calloc(host->tag_count, sizeof(*host->free_tags));
	vb_std_fds_reserve();
	host->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (!host->tags || !host->free_tags || host->wake_fd < 0)
		return vb_fail(host->wake_fd < 0 ? errno : ENOMEM, "cannot make an NVMe host");
	for (; host->free_count < host->tag_count; host->free_count++)
		host->free_tags[host->free_count] = (uint16_t)host->free_count;
	return make_memory(host);
}

/* Connects to those of the addresses that have no path yet. */
static int add_paths(struct vb_nvme_host *host, const struct vb_nvme_options *options,
		     const struct vb_nvme_addresses *addresses, const char *nqn)
{
	struct vb_nvme_multipath *paths = &host->paths;

	for (; paths->count < addresses->count; paths->count++) {
		struct vb_nvme_ctrl *ctrl = &paths->ctrls[paths->count];
		int err = vb_nvme_session_init(&ctrl->session, options, nqn,
					       &addresses->endpoints[paths->count], &host->memory,
					       host->pages_at +
						       (size_t)paths->count * VB_NVME_SESSION_PAGE);

		if (err)
			return err;
		ctrl->info = &paths->info;
		ctrl->wanted_depth = host->tag_count;
	}
	return vb_nvme_multipath_connect(paths);
}

static int open_host(struct vb_nvme_host *host, const struct vb_nvme_options *options)
{
	struct vb_nvme_addresses addresses;
	char found[NVME_NQN_LENGTH];
	const char *nqn = options->nqn ? options->nqn : found;
	int err = init_host(host, options);

	if (!err)
		err = vb_nvme_addresses_parse(&addresses, options);
	if (!err && !options->nqn)
		err = vb_nvme_find_subsystem(options, &addresses, found);
	if (!err)
		err = add_paths(host, options, &addresses, nqn);
	if (!err && addresses.count == 1 && !(options->flags & VB_NVME_NO_DISCOVERED_PATHS) &&
	    host->paths.ctrls[0].session.found.has_other_ports) {
		vb_nvme_find_paths(options, &addresses, nqn);
		err = add_paths(host, options, &addresses, nqn);
	}
	return err ? err : vb_nvme_multipath_establish(&host->paths);
}

int vb_nvme_connect(const struct vb_nvme_options *options, struct vb_nvme_host **connected)
{
	struct vb_nvme_host *host = calloc(1, sizeof(*host));
	int err = host ? open_host(host, options) : vb_fail(ENOMEM, "cannot make an NVMe host");

	if (err)
		vb_nvme_disconnect(host);
	*connected = err ? NULL : host;
	return err;
}

void vb_nvme_disconnect(struct vb_nvme_host *host)
{
	if (!host)
		return;
	vb_nvme_multipath_fini(&host->paths);
	vb_nvme_region_free(&host->memory);
	if (host->wake_fd >= 0)
		close(host->wake_fd);
	free(host->tags);
	free(host->free_tags);
	free(host);
}

const struct vb_nvme_info *vb_nvme_get_info(const struct vb_nvme_host *host)
{
	return &host->paths.info;
}

const struct vb_nvme_namespace *vb_nvme_get_namespace(const struct vb_nvme_host *host,
						      uint32_t nsid)
{
	return vb_nvme_info_find(&host->paths.info, nsid);
}

int vb_nvme_get_path(const struct vb_nvme_host *host, uint32_t index, uint32_t nsid,
		     struct vb_nvme_path_info *path)
{
	const struct vb_nvme_multipath *paths = &host->paths;
	const struct vb_nvme_namespace *ns = vb_nvme_info_find(&paths->info, nsid);
	const struct vb_nvme_ctrl *ctrl;
	size_t at;

	if (!ns || index >= paths->count)
		return vb_fail(ENXIO, "there is no path %u to namespace %u", index, nsid);
	ctrl = &paths->ctrls[index];
	at = (size_t)(ns - paths->info.namespaces);
	*path = (struct vb_nvme_path_info){ .address = ctrl->session.path.target.text,
					    .state = "down" };
	if (vb_nvme_ctrl_is_live(ctrl)) {
		path->state = vb_nvme_ana_state_name(ctrl->ana_states[at]);
		path->controller_id = ctrl->session.found.info.controller_id;
		path->in_use = paths->routes[at] == index && vb_nvme_ctrl_rank(ctrl, at);
	}
	return 0;
}

void *vb_nvme_buffer(const struct vb_nvme_host *host)
{
	return host->memory.base;
}
