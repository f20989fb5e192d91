/*
 * An nbdkit plug-in for one namespace of an NVMe over RDMA target. It takes only whole blocks:
 * `verbena nvme nbd` puts nbdkit's blocksize filter in front, for clients that send less.
 */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL

#include "nbd/shared_host.h"
#include "nvme/capsule.h"
#include "util/clock.h"
#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <nbdkit-plugin.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TEND_INTERVAL (20 * VB_MS)
#define MAX_ZERO_BLOCKS 65536

static struct {
	struct vb_nvme_options options;
	uint32_t nsid;
	const char *socket; /* to announce, and to remove at the end */
	int output;	    /* nbdkit closes standard output once it has read its parameters */

	struct vb_shared_host shared;
	const struct vb_nvme_namespace *ns;
	pthread_t tender;
	bool has_tender;
	atomic_bool stopping;
} nbd;

static int configure(const char *key, const char *value)
{
	struct vb_nvme_options *options = &nbd.options;

	if (strcmp(key, "namespace") == 0)
		return nbdkit_parse_uint32_t(key, value, &nbd.nsid);
	if (strcmp(key, "depth") == 0)
		return nbdkit_parse_uint32_t(key, value, &options->depth);
	if (strcmp(key, "flags") == 0)
		return nbdkit_parse_uint32_t(key, value, &options->flags);
	if (strcmp(key, "io-timeout-ms") == 0)
		return nbdkit_parse_uint32_t(key, value, &options->io_timeout_ms);
	if (strcmp(key, "reconnect-ms") == 0)
		return nbdkit_parse_int32_t(key, value, &options->reconnect_ms);
	if (strcmp(key, "address") == 0) {
		options->address = value;
	} else if (strcmp(key, "nqn") == 0) {
		options->nqn = value;
	} else if (strcmp(key, "host-nqn") == 0) {
		options->host_nqn = value;
	} else if (strcmp(key, "socket") == 0) {
		nbd.socket = value;
		nbd.output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	} else {
		nbdkit_error("unknown parameter '%s'", key);
		return -1;
	}
	return 0;
}

static void remove_socket(void)
{
	if (nbd.socket)
		unlink(nbd.socket);
}

/* With no disk left to offer, a supervisor should see the process end, and clients their socket. */
static void *tend(void *argument VB_UNUSED)
{
	for (; !vb_load(&nbd.stopping); vb_sleep(TEND_INTERVAL)) {
		if (vb_shared_host_tend(&nbd.shared)) {
			remove_socket();
			_exit(1);
		}
	}
	return NULL;
}

static int open_namespace(void)
{
	const struct vb_nvme_info *info;
	int err = vb_shared_host_open(&nbd.shared, nbd.options);

	if (err)
		return err;
	info = vb_nvme_get_info(nbd.shared.host);
	if (!nbd.nsid)
		nbd.nsid = info->namespace_count ? info->namespaces[0].id : 1;
	nbd.ns = vb_nvme_get_namespace(nbd.shared.host, nbd.nsid);
	if (!nbd.ns) {
		vb_warn("%s has no namespace %u; 'verbena nvme identify' lists them",
			nbd.options.address, nbd.nsid);
		return -ENXIO;
	}
	err = pthread_create(&nbd.tender, NULL, tend, NULL);
	nbd.has_tender = !err;
	return err ? vb_fail(err, "cannot start a thread") : 0;
}

/* Verbs objects do not survive a fork, so this is the earliest time. nbdkit listens already. */
static int start(void)
{
	if (open_namespace()) {
		remove_socket();
		return -1;
	}
	if (nbd.socket && nbd.output >= 0) {
		dprintf(nbd.output, "Serving namespace %u of %s on %s\n", nbd.nsid,
			vb_nvme_get_info(nbd.shared.host)->nqn, nbd.socket);
		close(nbd.output);
	}
	return 0;
}

static void stop(void)
{
	remove_socket();
	if (!nbd.has_tender)
		return;
	vb_store(&nbd.stopping, true);
	vb_nvme_wake(nbd.shared.host);
	pthread_join(nbd.tender, NULL);
	vb_shared_host_close(&nbd.shared);
}

static void *open_export(int read_only VB_UNUSED)
{
	return NBDKIT_HANDLE_NOT_NEEDED;
}

static int64_t get_size(void *handle VB_UNUSED)
{
	return (int64_t)(nbd.ns->blocks * nbd.ns->block_size);
}

static int get_block_size(void *handle VB_UNUSED, uint32_t *minimum, uint32_t *preferred,
			  uint32_t *maximum)
{
	*minimum = nbd.ns->block_size;
	*preferred = VB_MAX(nbd.ns->block_size, 4096);
	*maximum = UINT32_MAX;
	return 0;
}

static int can_write(void *handle VB_UNUSED)
{
	return !nbd.ns->read_only;
}

static int can_fua(void *handle VB_UNUSED)
{
	return NBDKIT_FUA_NATIVE;
}

/* Nothing is cached here, so a flush covers every client's writes. */
static int can_multi_conn(void *handle VB_UNUSED)
{
	return 1;
}

static int errno_of(int status)
{
	if (status == NVME_SC_CAP_EXCEEDED)
		return ENOSPC;
	return status == NVME_SC_NS_WRITE_PROTECTED ? EPERM : EIO;
}

static int execute(enum vb_nvme_op op, void *data, uint32_t length, uint64_t offset)
{
	struct vb_nvme_io io = { .op = op,
				 .nsid = nbd.nsid,
				 .lba = offset / nbd.ns->block_size,
				 .blocks = length / nbd.ns->block_size,
				 .data = data };
	int status;

	if ((length | offset) & (nbd.ns->block_size - 1)) {
		nbdkit_error("a request is not of whole blocks; use --filter=blocksize");
		nbdkit_set_error(EINVAL);
		return -1;
	}
	status = vb_shared_host_execute(&nbd.shared, &io);
	if (status > 0)
		nbdkit_error("%u bytes at %llu: %s (NVMe status 0x%x)", length,
			     (unsigned long long)offset, vb_nvme_status_text(io.status), io.status);
	if (status)
		nbdkit_set_error(errno_of(status));
	return status ? -1 : 0;
}

/* One of `from` and `to` is NULL. */
static int transfer(enum vb_nvme_op op, const uint8_t *from, uint8_t *to, uint32_t count,
		    uint64_t offset)
{
	uint32_t most =
		VB_MIN(vb_nvme_get_info(nbd.shared.host)->max_transfer, VB_NVME_MAX_TRANSFER);
	uint32_t room = VB_MIN(count, most);
	void *buffer = vb_shared_host_take_buffer(&nbd.shared, room);
	int result = 0;

	for (uint32_t done = 0, length; done < count && !result; done += length) {
		length = VB_MIN(count - done, room);
		if (from)
			memcpy(buffer, from + done, length);
		result = execute(op, buffer, length, offset + done);
		if (to && !result)
			memcpy(to + done, buffer, length);
	}
	vb_shared_host_give_buffer(&nbd.shared, buffer, room);
	return result;
}

static int read_data(void *handle VB_UNUSED, void *data, uint32_t count, uint64_t offset,
		     uint32_t flags VB_UNUSED)
{
	return transfer(VB_NVME_READ, NULL, data, count, offset);
}

static int write_data(void *handle VB_UNUSED, const void *data, uint32_t count, uint64_t offset,
		      uint32_t flags)
{
	return transfer(flags & NBDKIT_FLAG_FUA ? VB_NVME_WRITE_FUA : VB_NVME_WRITE, data, NULL,
			count, offset);
}

static int flush(void *handle VB_UNUSED, uint32_t flags VB_UNUSED)
{
	return execute(VB_NVME_FLUSH, NULL, 0, 0);
}

/* Commands without data have no FUA here: a flush follows them instead. */
static int clear(enum vb_nvme_op op, uint32_t count, uint64_t offset, uint32_t flags)
{
	uint64_t most = (uint64_t)MAX_ZERO_BLOCKS * nbd.ns->block_size;
	int result = 0;

	for (uint64_t done = 0; done < count && !result; done += most)
		result = execute(op, NULL, (uint32_t)VB_MIN(count - done, most), offset + done);
	return result || !(flags & NBDKIT_FLAG_FUA) ? result : flush(NULL, 0);
}

static int trim(void *handle VB_UNUSED, uint32_t count, uint64_t offset, uint32_t flags)
{
	return clear(VB_NVME_DEALLOCATE, count, offset, flags);
}

static int zero(void *handle VB_UNUSED, uint32_t count, uint64_t offset, uint32_t flags)
{
	return clear(flags & NBDKIT_FLAG_MAY_TRIM ? VB_NVME_WRITE_ZEROES_SPARSE
						  : VB_NVME_WRITE_ZEROES,
		     count, offset, flags);
}

static struct nbdkit_plugin plugin = {
	.name = "verbena",
	.version = VB_VERSION,
	.description = "a namespace of an NVMe over RDMA target",
	.config = configure,
	.magic_config_key = "address",
	.config_help =
		"address=ADDRESS[:PORT],...  nqn=NQN  host-nqn=NQN  namespace=ID  depth=COUNT\n"
		"reconnect-ms=MS  io-timeout-ms=MS  flags=BITS: as in <verbena/nvme.h>",
	.after_fork = start,
	.cleanup = stop,
	.open = open_export,
	.get_size = get_size,
	.block_size = get_block_size,
	.can_write = can_write,
	.can_fua = can_fua,
	.can_multi_conn = can_multi_conn,
	.pread = read_data,
	.pwrite = write_data,
	.flush = flush,
	.trim = trim,
	.zero = zero,
};

VB_EXPORT struct nbdkit_plugin *plugin_init(void);
NBDKIT_REGISTER_PLUGIN(plugin)
