/* The list of the hub's services, and what all of them need from it. */
#include "hub/server/internal.h"
#include "util/memfd.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>

#define SPARE_FDS 16

static struct vb_hub_service *services;

/* Services start in the order of their numbers, however they were linked. */
void vb_hub_register(struct vb_hub_service *service)
{
	struct vb_hub_service **place = &services;

	while (*place && (*place)->base < service->base)
		place = &(*place)->next;
	service->next = *place;
	*place = service;
}

struct vb_hub_service *vb_hub_services(void)
{
	return services;
}

bool vb_hub_is_busy(struct vb_hub_state *state)
{
	vb_for_each_service(service) {
		if (service->busy && service->busy(&state->hub))
			return true;
	}
	return false;
}

void vb_hub_consider_leaving(struct vb_hub_state *state)
{
	bool alone = vb_list_empty(&state->hub.clients) && vb_list_empty(&state->strangers);

	vb_timer_set(&state->hub.loop.timers, &state->idle,
		     alone && state->on_demand ? vb_now() + VB_HUB_LINGER : VB_NEVER);
}

int vb_hub_explain(struct vb_client *client, int err, const char *format, ...)
{
	char *text = vb_client_conn_of(client)->explanation;
	va_list args;
	size_t length;

	va_start(args, format);
	vsnprintf(text, VB_EXPLANATION_BYTES, format, args);
	va_end(args);
	length = strlen(text);
	if (err == EMFILE)
		snprintf(text + length, VB_EXPLANATION_BYTES - length, ": " VB_HUB_OUT_OF_FILES);
	else if (err)
		snprintf(text + length, VB_EXPLANATION_BYTES - length, ": %s", strerror(err));
	return -err;
}

void vb_hub_explain_status(struct vb_client *client, int status)
{
	if ((status == -EMFILE || status == -ENFILE) && !*vb_client_conn_of(client)->explanation)
		vb_hub_explain(client, -status, "a call has failed");
}

bool vb_hub_may_keep(int fd)
{
	struct rlimit files;

	return getrlimit(RLIMIT_NOFILE, &files) < 0 ||
	       (rlim_t)fd + VB_MIN(SPARE_FDS, files.rlim_cur / 8) < files.rlim_cur;
}

static void ring(struct vb_client *client)
{
	if (client->id)
		vb_eventfd_signal(vb_client_conn_of(client)->doorbell_fd);
}

void vb_hub_ring(struct vb_hub *hub, struct vb_client *client)
{
	if (client) {
		ring(client);
		return;
	}
	vb_list_for_each(node, &hub->clients)
		ring(vb_container_of(node, struct vb_client, link));
}
