/*
 * librdmacm has threads that watch its sockets for connection events. From rdma-core 25 to 52 they
 * go on using their list of sockets after it has grown and been freed, which happens at the fourth
 * socket. The program then hangs in close, or its heap is damaged. So the list starts at full size.
 */
#include "preload/next.h"
#include "preload/rsockets/carried.h"

#include <pthread.h>
#include <string.h>

/* How struct rs_svc of librdmacm/rsocket.c begins. The thread allocates `size` entries. */
struct rsocket_service {
	pthread_t thread;
	int sockets[2];
	int count, size, entry_size;
	void *(*run)(void *service);
};

static bool starts_service(const pthread_t *thread, void *(*run)(void *), const void *argument)
{
	const struct rsocket_service *service = argument;
	Dl_info caller;

	return argument == thread && dladdr((void *)run, &caller) &&
	       strstr(caller.dli_fname, "librdmacm.so") && service->run == run &&
	       service->entry_size == sizeof(struct pollfd) && service->count == 0;
}

VB_EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
			     void *(*run)(void *), void *argument)
{
	if (starts_service(thread, run, argument))
		((struct rsocket_service *)argument)->size = VB_CARRIED_MAX;
	return VB_NEXT(pthread_create)(thread, attributes, run, argument);
}
