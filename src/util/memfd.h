/* Anonymous files for sharing memory. Nothing is left behind when their last user goes. */
#pragma once

#include "util/base.h"

/* `wanted`, or less if RLIMIT_FSIZE would turn a file of that size into SIGXFSZ. */
uint64_t vb_memfd_size_allowed(uint64_t wanted);

/*
 * Returns a sparse close-on-exec file, or a negative errno without a message. Where memfd_create
 * is refused, it is a nameless file in /dev/shm or /tmp.
 */
int vb_memfd_create(const char *name, uint64_t size);

/* Maps the first `size` bytes shared and writable. Returns NULL and sets errno on failure. */
void *vb_memfd_map(int fd, uint64_t size);

/* Whether that has ever been done in this process. */
bool vb_memfd_has_mapped(void);

/* vb_memfd_map for a part of any file, one of huge pages too. */
void *vb_memfd_map_part(int fd, uint64_t offset, uint64_t size);

/* Adds one to an eventfd. It is no cancellation point, so a caller may hold locks. */
void vb_eventfd_signal(int fd);
