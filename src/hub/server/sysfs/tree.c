#include "hub/server/sysfs/tree.h"

#include "hub/server/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATH_BYTES 384
#define LINE_BYTES 128
#define DRAFT "draft"

/* Whether `path` is `top` or lies below it. */
static bool within(const char *path, const char *top)
{
	size_t length = strlen(top);

	return strncmp(path, top, length) == 0 && (!path[length] || path[length] == '/');
}

static bool is_wanted(const struct vb_tree *tree, const char *path)
{
	return within(tree->wanted, path) || (tree->deep && within(path, tree->wanted));
}

static void note(struct vb_tree *tree, int result)
{
	if (result < 0 && errno != EEXIST && !tree->err)
		tree->err = errno;
}

bool vb_tree_enter(struct vb_tree *tree, const char *format, ...)
{
	char *folder = tree->folder;
	va_list args;

	va_start(args, format);
	vsnprintf(folder, sizeof(tree->folder), format, args);
	va_end(args);
	if (faccessat(tree->root_fd, folder, F_OK, 0) == 0)
		return is_wanted(tree, folder);
	for (char *slash = strchr(folder, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (is_wanted(tree, folder))
			note(tree, mkdirat(tree->root_fd, folder, 0700));
		*slash = '/';
	}
	if (!is_wanted(tree, folder))
		return false;
	note(tree, mkdirat(tree->root_fd, folder, 0700));
	return true;
}

static bool locate(const struct vb_tree *tree, const char *name, char path[PATH_BYTES])
{
	snprintf(path, PATH_BYTES, "%s/%s", tree->folder, name);
	return is_wanted(tree, path);
}

static bool holds(int root_fd, const char *path, const char *line, size_t length)
{
	int fd = openat(root_fd, path, O_RDONLY | O_CLOEXEC);
	char old[LINE_BYTES];
	bool same = fd >= 0 && read(fd, old, sizeof(old)) == (ssize_t)length &&
		    memcmp(old, line, length) == 0;

	vb_close_all(&fd, 1);
	return same;
}

/* Another process may be opening the file, so it is replaced whole. */
static int replace(int root_fd, const char *path, const char *line, size_t length)
{
	int fd = openat(root_fd, DRAFT, O_WRONLY | O_CREAT | O_CLOEXEC, 0400);
	bool written = fd >= 0 && write(fd, line, length) == (ssize_t)length;
	int result = written ? renameat(root_fd, DRAFT, root_fd, path) : -1, saved_errno = errno;

	vb_close_all(&fd, 1);
	if (result < 0)
		unlinkat(root_fd, DRAFT, 0);
	errno = saved_errno;
	return result;
}

void vb_tree_file(struct vb_tree *tree, const char *name, const char *format, ...)
{
	char path[PATH_BYTES], line[LINE_BYTES];
	size_t length;
	va_list args;

	if (!locate(tree, name, path))
		return;
	va_start(args, format);
	vsnprintf(line, sizeof(line) - 1, format, args);
	va_end(args);
	length = strlen(line);
	line[length++] = '\n';
	if (!holds(tree->root_fd, path, line, length))
		note(tree, replace(tree->root_fd, path, line, length));
}

void vb_tree_absent(struct vb_tree *tree, const char *name)
{
	char path[PATH_BYTES];

	if (locate(tree, name, path))
		vb_remove_tree(tree->root_fd, path);
}

void vb_tree_link(struct vb_tree *tree, const char *name, const char *target)
{
	char path[PATH_BYTES];

	if (locate(tree, name, path))
		note(tree, symlinkat(target, tree->root_fd, path));
}
