#include "cli/cluster/power.h"

#include "cli/cluster/sockets.h"
#include "cli/options.h"
#include "util/log.h"
#include "util/units.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static struct vb_power_state send_order(const struct vb_power_order *order)
{
	int fd = vb_cluster_connect(VB_SUPERVISOR_SOCKET);
	struct vb_power_state state = { .result = fd < 0 ? fd : -EIO };

	if (fd < 0)
		return state;
	if (send(fd, order, sizeof(*order), MSG_NOSIGNAL) < 0 ||
	    recv(fd, &state, sizeof(state), 0) < 0)
		state.result = -errno;
	close(fd);
	return state;
}

struct vb_power_state vb_power_state(void)
{
	if (!vb_in_cluster())
		return (struct vb_power_state){ .hosts = 0 };
	return send_order(&(struct vb_power_order){ .action = VB_POWER_REPORT });
}

void vb_power_describe(json_object *document, const char *only_host)
{
	struct vb_power_state state = vb_power_state();
	json_object *list = vb_json_array(document, "hosts_down");

	for (unsigned host = 0; host < state.hosts; host++) {
		struct vb_host_name name = vb_host_name(host, 0);

		if (state.down[host] && (!only_host || strcmp(name.text, only_host) == 0))
			vb_json_string(list, NULL, name.text);
	}
}

bool vb_power_print(json_object *document)
{
	json_object *list = json_object_object_get(document, "hosts_down");
	size_t count = json_object_array_length(list);

	for (size_t i = 0; i < count; i++)
		printf("%s%s", i ? ", " : "Crashed: ",
		       json_object_get_string(json_object_array_get_idx(list, i)));
	fputs(count ? "\n\n" : "", stdout);
	return count;
}

static int read_option(struct vb_power_order *order, const struct vb_word *word)
{
	vb_time *value = strcmp(word->key, "at") == 0	   ? &order->at
			 : strcmp(word->key, "for") == 0   ? &order->duration
			 : strcmp(word->key, "every") == 0 ? &order->period
							   : NULL;

	if (!value)
		return vb_usage_error("fault", "crash takes --at, --for and --every, not --%s",
				      word->key);
	if (!vb_parse_duration(word->value, value) || (!*value && value != &order->at))
		return vb_usage_error("fault", "--%s needs a duration such as 2s, not '%s'",
				      word->key, word->value);
	return 0;
}

int vb_power_crash(const struct vb_word *words, size_t count)
{
	struct vb_power_order order = { .action = VB_POWER_CRASH };
	int host, err;

	if (!*words[0].value)
		return vb_usage_error("fault", "crash needs a host, such as host1");
	for (size_t i = 1; i < count; i++)
		if (read_option(&order, &words[i]))
			return VB_EXIT_USAGE;
	if (order.period && (!order.duration || order.duration >= order.period))
		return vb_usage_error("fault", "crash --every needs a shorter --for");
	host = vb_cluster_find_host(words[0].value);
	if (host < 0)
		return 1;
	order.host = (uint32_t)host;
	err = send_order(&order).result;
	return err && vb_fail(-err, "cannot crash %s", words[0].value);
}

static int restore(const struct vb_target *target, vb_time at)
{
	unsigned count = vb_power_state().hosts;

	for (unsigned host = 0; host < count; host++) {
		struct vb_target link = { .scope = VB_SCOPE_HOST,
					  .host = vb_host_address(host, 0) };
		struct vb_power_order order = { .action = VB_POWER_RESTORE,
						.host = host,
						.at = at };
		int err = vb_target_covers(target, &link) ? send_order(&order).result : 0;

		if (err)
			return vb_fail(-err, "cannot restore host%u", host) != 0;
	}
	return 0;
}

int vb_power_clear(void)
{
	return restore(&(struct vb_target){ .scope = VB_SCOPE_ALL }, 0);
}

int vb_power_prepare(const struct vb_fault *fault)
{
	unsigned host;
	int device;

	/* Outside a cluster, such an address is like any other. */
	if (vb_host_address_parse(&fault->target.host, &host, &device) &&
	    (device < 0 || vb_in_cluster()) && vb_cluster_find_host(vb_host_name(host, 0).text) < 0)
		return 1;
	return fault->kind == VB_FAULT_RESTORE ? restore(&fault->target, fault->at) : 0;
}
