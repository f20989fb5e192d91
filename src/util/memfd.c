#include "util/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

uint64_t vb_memfd_size_allowed(uint64_t wanted)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || limit.rlim_cur >= wanted)
		return wanted;
	return vb_align_down(limit.rlim_cur, (uint64_t)getpagesize());
}

int vb_memfd_create(const char *name, uint64_t size)
{
	static const char *const folders[] = { "/dev/shm", "/tmp" };
	int fd, err;

	if (vb_memfd_size_allowed(size) < size)
		return -EFBIG;
	fd = memfd_create(name, MFD_CLOEXEC);
	for (size_t i = 0; fd < 0 && i < VB_LEN(folders); i++)
		fd = open(folders[i], O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0)
		return -errno;
	if (ftruncate(fd, (off_t)size) == 0)
		return fd;
	err = -errno;
	close(fd);
	return err;
}

static atomic_bool has_mapped;

bool vb_memfd_has_mapped(void)
{
	return vb_load(&has_mapped);
}

void *vb_memfd_map(int fd, uint64_t size)
{
	size_t page = (size_t)getpagesize();
	void *first = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
	void *map;

	if (first == MAP_FAILED)
		return NULL;
	vb_store(&has_mapped, true);
	/* mlockall(MCL_FUTURE) fills in a new mapping, but not what an unlocked one gains. */
	syscall(SYS_munlock, first, page);
	map = vb_pointer((uint64_t)syscall(SYS_mremap, first, page, size, MREMAP_MAYMOVE));
	if (map == MAP_FAILED) {
		int err = errno;

		munmap(first, page);
		errno = err;
		return NULL;
	}
	/* A core dump would fill in every hole. */
	syscall(SYS_madvise, map, size, MADV_DONTDUMP);
	return map;
}

void *vb_memfd_map_part(int fd, uint64_t offset, uint64_t size)
{
	/* Nothing is accessible yet, so a lock by mlockall(MCL_FUTURE) fills nothing in. */
	void *map = mmap(NULL, size, PROT_NONE, MAP_SHARED | MAP_NORESERVE, fd, (off_t)offset);

	if (map == MAP_FAILED)
		return NULL;
	syscall(SYS_munlock, map, size);
	syscall(SYS_madvise, map, size, MADV_DONTDUMP);
	if (mprotect(map, size, PROT_READ | PROT_WRITE) == 0)
		return map;
	munmap(map, size);
	return NULL;
}

void vb_eventfd_signal(int fd)
{
	uint64_t one = 1;
	struct stat status;

	/* The program may have closed it, and given the number to a file, a pipe or a socket. */
	if (syscall(SYS_fstat, fd, &status) == 0 && !(status.st_mode & S_IFMT))
		syscall(SYS_write, fd, &one, sizeof(one));
}
