/*
 * Verbs of recent libibverbs, and those for what the device lacks. Any that we left out would
 * reach the system's library with one of our objects, and crash it.
 */
#include "util/memfd.h"
#include "verbs/exports.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* What ibv_alloc_buf hands out; programs cannot see inside it. */
struct buffer {
	void *addr;
	size_t size;
	int fd; /* by which zero copy finds its file; negative for ordinary memory */
	struct stat file;
};

/* Many buffers must not use up the program's descriptors. */
static void open_file(struct buffer *buffer)
{
	struct rlimit limit;

	buffer->fd = vb_memfd_create("verbena-buffer", buffer->size);
	if (buffer->fd >= 0 &&
	    (fstat(buffer->fd, &buffer->file) < 0 || getrlimit(RLIMIT_NOFILE, &limit) < 0 ||
	     (rlim_t)buffer->fd >= limit.rlim_cur / 2)) {
		close(buffer->fd);
		buffer->fd = -1;
	}
}

/* The program may have closed it, and reused the number. */
static void close_file(const struct buffer *buffer)
{
	struct stat now;

	if (buffer->fd >= 0 && fstat(buffer->fd, &now) == 0 && now.st_ino == buffer->file.st_ino &&
	    now.st_dev == buffer->file.st_dev)
		close(buffer->fd);
}

VB_EXPORT_NEW(void *, ibv_alloc_buf,
	      (struct ibv_pd * pd VB_UNUSED, size_t size, struct buffer **handle))
{
	struct buffer *buffer = malloc(sizeof(*buffer));

	if (!buffer)
		return NULL;
	buffer->size = size;
	open_file(buffer);
	buffer->addr =
		mmap(NULL, size, PROT_READ | PROT_WRITE,
		     buffer->fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, buffer->fd, 0);
	if (buffer->addr == MAP_FAILED) {
		close_file(buffer);
		free(buffer);
		return NULL;
	}
	*handle = buffer;
	return buffer->addr;
}

VB_EXPORT_NEW(void, ibv_free_buf, (struct buffer * buffer))
{
	if (!buffer)
		return;
	munmap(buffer->addr, buffer->size);
	close_file(buffer);
	free(buffer);
}

static bool lies_in(const struct buffer *buffer, const void *addr, size_t length)
{
	size_t offset = (uintptr_t)addr - (uintptr_t)buffer->addr;

	return offset <= buffer->size && length <= buffer->size - offset;
}

VB_EXPORT_NEW(struct ibv_mr *, ibv_reg_buf_mr,
	      (struct ibv_pd * pd, struct buffer *buffer, void *addr, size_t length, int access))
{
	if (!buffer || !lies_in(buffer, addr, length))
		return vb_null_with_errno(-EINVAL);
	return ibv_reg_mr(pd, addr, length, access);
}

/* struct ibv_mr_init_attr, and the bits of its mask that we serve. */
struct region_attr {
	size_t length;
	int access;
	uint64_t mask, iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dma_handle;
	struct buffer *buffer;
};

enum {
	WITH_IOVA = 1 << 0,
	WITH_ADDR = 1 << 1,
	WITH_BUFFER = 1 << 5
};

VB_EXPORT_NEW(struct ibv_mr *, ibv_reg_mr_ex, (struct ibv_pd * pd, struct region_attr *attr))
{
	if (attr->mask & ~(uint64_t)(WITH_IOVA | WITH_ADDR | WITH_BUFFER))
		return vb_null_with_errno(-EOPNOTSUPP);
	if (!(attr->mask & WITH_ADDR) ||
	    ((attr->mask & WITH_BUFFER) && !lies_in(attr->buffer, attr->addr, attr->length)))
		return vb_null_with_errno(-EINVAL);
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
				attr->mask & WITH_IOVA ? attr->iova : (uintptr_t)attr->addr,
				(unsigned)attr->access);
}

/* None of these looks at its arguments. */
#define UNSUPPORTED(type, name, result)                                                            \
	VB_EXPORT_NEW(type, name, (void))                                                          \
	{                                                                                          \
		errno = EOPNOTSUPP;                                                                \
		return result;                                                                     \
	}
UNSUPPORTED(void *, ibv_reg_dmabuf_mr, NULL)
UNSUPPORTED(void *, ibv_alloc_dmah, NULL)
UNSUPPORTED(void *, ibv_create_comp_cntr, NULL)
UNSUPPORTED(int, ibv_dm_export_dmabuf_fd, -1)
UNSUPPORTED(int, ibv_export_buf_dmabuf_fd, -1)
UNSUPPORTED(int, ibv_dealloc_dmah, EOPNOTSUPP)
UNSUPPORTED(int, ibv_query_ece, EOPNOTSUPP)
UNSUPPORTED(int, ibv_set_ece, EOPNOTSUPP)
UNSUPPORTED(int, ibv_resolve_eth_l2_from_gid, EOPNOTSUPP)
UNSUPPORTED(int, _ibv_query_comp_cntr_caps, EOPNOTSUPP)
UNSUPPORTED(int, ibv_destroy_comp_cntr, EOPNOTSUPP)
UNSUPPORTED(int, ibv_set_comp_cntr, EOPNOTSUPP)
UNSUPPORTED(int, ibv_set_err_comp_cntr, EOPNOTSUPP)
UNSUPPORTED(int, ibv_inc_comp_cntr, EOPNOTSUPP)
UNSUPPORTED(int, ibv_inc_err_comp_cntr, EOPNOTSUPP)
UNSUPPORTED(int, ibv_read_comp_cntr, EOPNOTSUPP)
UNSUPPORTED(int, ibv_read_err_comp_cntr, EOPNOTSUPP)
UNSUPPORTED(int, ibv_qp_attach_comp_cntr, EOPNOTSUPP)
