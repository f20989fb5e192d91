#include "hub/protocol/cm.h"

#include <errno.h>
#include <stdlib.h>

#define PAGE (VB_CALL_MAX_BYTES / sizeof(struct vb_cma_connection))

/* Appends one reply's worth. Returns how many, or a negative errno. */
static int read_page(struct vb_hub_client *client, struct vb_cma_connection **list, size_t count)
{
	uint32_t first = count ? (*list)[count - 1].handle + 1 : 0;
	struct vb_cma_connection *grown = reallocarray(*list, count + PAGE, sizeof(*grown));
	struct vb_call call = { .type = VB_CM_LIST,
				.request = &first,
				.request_size = sizeof(first),
				.reply_size = PAGE * sizeof(*grown) };

	if (!grown)
		return -ENOMEM;
	*list = grown;
	call.reply = grown + count;
	return vb_hub_client_call(client, &call);
}

int vb_hub_client_connections(struct vb_hub_client *client, struct vb_cma_connection **list)
{
	int count = 0, more;

	*list = NULL;
	while ((more = read_page(client, list, count)) == PAGE)
		count += more;
	if (more >= 0)
		return count + more;
	free(*list);
	*list = NULL;
	return more;
}
