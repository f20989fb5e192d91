/* Hooks for the functions that ask about a path. */
#undef _FORTIFY_SOURCE
#include "device/paths.h"
#include "preload/next.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* What _FORTIFY_SOURCE turns these into. */
ssize_t __readlink_chk(const char *path, char *out, size_t size, size_t room);
ssize_t __readlinkat_chk(int at, const char *path, char *out, size_t size, size_t room);
char *__realpath_chk(const char *path, char *out, size_t room);

#define HOOK(type, name, parameters, ...)                                                          \
	VB_EXPORT type name parameters                                                             \
	{                                                                                          \
		VB_RETURN_DETOURED(VB_PATH_LOOK, -1, VB_NEXT(name)(__VA_ARGS__));                  \
	}

/* clang-format off */
HOOK(int, stat, (const char *path, struct stat *out), path, out)
HOOK(int, stat64, (const char *path, struct stat64 *out), path, out)
HOOK(int, lstat, (const char *path, struct stat *out), path, out)
HOOK(int, lstat64, (const char *path, struct stat64 *out), path, out)
HOOK(int, fstatat, (int at, const char *path, struct stat *out, int flags), at, path, out, flags)
HOOK(int, fstatat64, (int at, const char *path, struct stat64 *out, int flags),
     at, path, out, flags)
HOOK(int, statx, (int at, const char *path, int flags, unsigned mask, struct statx *out),
     at, path, flags, mask, out)

HOOK(int, access, (const char *path, int mode), path, mode)
HOOK(int, eaccess, (const char *path, int mode), path, mode)
HOOK(int, euidaccess, (const char *path, int mode), path, mode)
HOOK(int, faccessat, (int at, const char *path, int mode, int flags), at, path, mode, flags)

HOOK(ssize_t, readlink, (const char *path, char *out, size_t size), path, out, size)
HOOK(ssize_t, readlinkat, (int at, const char *path, char *out, size_t size), at, path, out, size)
HOOK(ssize_t, __readlink_chk, (const char *path, char *out, size_t size, size_t room),
     path, out, size, room)
HOOK(ssize_t, __readlinkat_chk, (int at, const char *path, char *out, size_t size, size_t room),
     at, path, out, size, room)

/* `ls -l` complains if these do not find what stat found. */
HOOK(ssize_t, getxattr, (const char *path, const char *name, void *out, size_t size),
     path, name, out, size)
HOOK(ssize_t, lgetxattr, (const char *path, const char *name, void *out, size_t size),
     path, name, out, size)
HOOK(ssize_t, listxattr, (const char *path, char *out, size_t size), path, out, size)
HOOK(ssize_t, llistxattr, (const char *path, char *out, size_t size), path, out, size)

/* What programs built against glibc 2.32 or older call. A 64-bit machine has only one version. */
#define OLD_HOOK(name, parameters, call)                                                           \
	int name parameters;                                                                       \
	VB_EXPORT int name parameters                                                              \
	{                                                                                          \
		(void)version;                                                                     \
		return call;                                                                       \
	}

OLD_HOOK(__xstat, (int version, const char *path, struct stat *out), stat(path, out))
OLD_HOOK(__xstat64, (int version, const char *path, struct stat64 *out), stat64(path, out))
OLD_HOOK(__lxstat, (int version, const char *path, struct stat *out), lstat(path, out))
OLD_HOOK(__lxstat64, (int version, const char *path, struct stat64 *out), lstat64(path, out))
OLD_HOOK(__fxstatat, (int version, int at, const char *path, struct stat *out, int flags),
	 fstatat(at, path, out, flags))
OLD_HOOK(__fxstatat64, (int version, int at, const char *path, struct stat64 *out, int flags),
	 fstatat64(at, path, out, flags))
/* clang-format on */

/* Answers with the path that the program sees, so that paths built on it are ours too. */
static VB_COLD char *resolve_ours(const char *path, char *out)
{
	struct vb_detour *detour = vb_path_detour(path, VB_PATH_LOOK);
	char *result = NULL;

	if (!detour)
		return NULL;
	if (!vb_path_is_ours(detour->seen))
		result = realpath(detour->seen, out);
	else if (VB_NEXT(access)(detour->real, F_OK) == 0)
		result = out ? memcpy(out, detour->seen, strlen(detour->seen) + 1)
			     : strdup(detour->seen);
	vb_path_release(detour);
	return result;
}

VB_EXPORT char *canonicalize_file_name(const char *path)
{
	if (vb_unlikely(vb_path_is_ours(path)))
		return resolve_ours(path, NULL);
	return VB_NEXT(canonicalize_file_name)(path);
}

VB_EXPORT char *realpath(const char *path, char *out)
{
	/* dlsym may give the oldest realpath, which does not allocate. */
	if (!out)
		return canonicalize_file_name(path);
	if (vb_unlikely(vb_path_is_ours(path)))
		return resolve_ours(path, out);
	return VB_NEXT(realpath)(path, out);
}

VB_EXPORT char *__realpath_chk(const char *path, char *out, size_t room)
{
	if (room >= PATH_MAX && vb_unlikely(vb_path_is_ours(path)))
		return resolve_ours(path, out);
	return VB_NEXT(__realpath_chk)(path, out, room);
}
