/* Hooks for the functions that open a file or a directory by its path. */
#undef _FORTIFY_SOURCE
#include "device/paths.h"
#include "device/ucma.h"
#include "preload/next.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* What _FORTIFY_SOURCE turns open and openat into. */
int __open_2(const char *path, int flags);
int __open64_2(const char *path, int flags);
int __openat_2(int dir_fd, const char *path, int flags);
int __openat64_2(int dir_fd, const char *path, int flags);

static enum vb_path_use use_of_flags(int flags)
{
	if ((flags & O_ACCMODE) != O_RDONLY || (flags & (O_CREAT | O_TRUNC)))
		return VB_PATH_WRITE;
	return flags & O_DIRECTORY ? VB_PATH_ENTER : VB_PATH_LOOK;
}

static int open_once(const char *path, int flags, enum vb_path_use use)
{
	struct vb_detour *detour = vb_path_detour(path, use);
	int fd;

	if (!detour)
		return -1;
	if (strcmp(detour->seen, VB_CM_DEVICE_PATH) != 0 || (flags & (O_PATH | O_DIRECTORY))) {
		fd = VB_NEXT(open)(detour->real, flags, 0600);
	} else if ((fd = vb_ucma_open(flags)) < 0) {
		errno = -fd;
		fd = -1;
	}
	vb_path_release(detour);
	return fd;
}

static VB_COLD int open_ours(const char *path, int flags)
{
	enum vb_path_use use = use_of_flags(flags);
	int fd = open_once(path, flags, use);
	struct stat status;

	if (fd < 0 || use != VB_PATH_LOOK || fstat(fd, &status) < 0 || !S_ISDIR(status.st_mode))
		return fd;
	close(fd);
	return open_once(path, flags, VB_PATH_ENTER);
}

/* The optional argument that follows `flags`. */
#define MODE_AFTER(flags)                                                                          \
	({                                                                                         \
		mode_t given = 0;                                                                  \
		va_list args;                                                                      \
                                                                                                   \
		va_start(args, flags);                                                             \
		if (((flags)&O_CREAT) || ((flags)&O_TMPFILE) == O_TMPFILE)                         \
			given = va_arg(args, mode_t);                                              \
		va_end(args);                                                                      \
		given;                                                                             \
	})

#define OPEN_HOOK(name, parameters, ...)                                                           \
	VB_EXPORT int name parameters                                                              \
	{                                                                                          \
		if (vb_unlikely(vb_path_is_ours(path)))                                            \
			return open_ours(path, flags);                                             \
		return VB_NEXT(name)(__VA_ARGS__);                                                 \
	}

OPEN_HOOK(open, (const char *path, int flags, ...), path, flags, MODE_AFTER(flags))
OPEN_HOOK(open64, (const char *path, int flags, ...), path, flags, MODE_AFTER(flags))
OPEN_HOOK(openat, (int at, const char *path, int flags, ...), at, path, flags, MODE_AFTER(flags))
OPEN_HOOK(openat64, (int at, const char *path, int flags, ...), at, path, flags, MODE_AFTER(flags))
OPEN_HOOK(__open_2, (const char *path, int flags), path, flags)
OPEN_HOOK(__open64_2, (const char *path, int flags), path, flags)
OPEN_HOOK(__openat_2, (int at, const char *path, int flags), at, path, flags)
OPEN_HOOK(__openat64_2, (int at, const char *path, int flags), at, path, flags)

static enum vb_path_use use_of_mode(const char *mode)
{
	return *mode == 'r' && !strchr(mode, '+') ? VB_PATH_LOOK : VB_PATH_WRITE;
}

#define STREAM_HOOK(name, parameters, ...)                                                         \
	VB_EXPORT FILE *name parameters                                                            \
	{                                                                                          \
		VB_RETURN_DETOURED(use_of_mode(mode), NULL, VB_NEXT(name)(__VA_ARGS__));           \
	}

STREAM_HOOK(fopen, (const char *path, const char *mode), path, mode)
STREAM_HOOK(fopen64, (const char *path, const char *mode), path, mode)
STREAM_HOOK(freopen, (const char *path, const char *mode, FILE *stream), path, mode, stream)
STREAM_HOOK(freopen64, (const char *path, const char *mode, FILE *stream), path, mode, stream)

VB_EXPORT DIR *opendir(const char *path)
{
	VB_RETURN_DETOURED(VB_PATH_ENTER, NULL, VB_NEXT(opendir)(path));
}

VB_EXPORT int chdir(const char *path)
{
	VB_RETURN_DETOURED(VB_PATH_ENTER, -1, VB_NEXT(chdir)(path));
}

#define SCANDIR_HOOK(name, entry)                                                                  \
	VB_EXPORT int name(const char *path, struct entry ***list,                                 \
			   int (*filter)(const struct entry *),                                    \
			   int (*compare)(const struct entry **, const struct entry **))           \
	{                                                                                          \
		VB_RETURN_DETOURED(VB_PATH_ENTER, -1, VB_NEXT(name)(path, list, filter, compare)); \
	}

SCANDIR_HOOK(scandir, dirent)
SCANDIR_HOOK(scandir64, dirent64)

static void *open_for_glob(const char *path)
{
	return opendir(path);
}

static struct dirent *read_for_glob(void *folder)
{
	return readdir(folder);
}

static struct dirent64 *read_for_glob64(void *folder)
{
	return readdir64(folder);
}

static void close_for_glob(void *folder)
{
	closedir(folder);
}

/* The linker's names for our hooks, since the plain names lead to libc from here. */
__typeof__(stat) __real_stat, __real_lstat;
#define __real_stat64 stat64
#define __real_lstat64 lstat64

/* glob makes its calls inside libc, out of the hooks' sight, unless it is handed functions. */
#define GLOB_HOOK(name, bits)                                                                      \
	VB_EXPORT int name(const char *pattern, int flags, int (*failed)(const char *, int),       \
			   name##_t *found)                                                        \
	{                                                                                          \
		if (vb_path_is_ours(pattern) && !(flags & GLOB_ALTDIRFUNC)) {                      \
			flags |= GLOB_ALTDIRFUNC;                                                  \
			found->gl_opendir = open_for_glob;                                         \
			found->gl_readdir = read_for_##name;                                       \
			found->gl_closedir = close_for_glob;                                       \
			found->gl_stat = __real_stat##bits;                                        \
			found->gl_lstat = __real_lstat##bits;                                      \
		}                                                                                  \
		return VB_NEXT(name)(pattern, flags, failed, found);                               \
	}

GLOB_HOOK(glob, )
GLOB_HOOK(glob64, 64)
