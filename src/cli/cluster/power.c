#include "cli/cluster/power.h"

#include "cli/cluster/sockets.h"
#include "cli/cluster/supervisor.h"
#include "cli/options.h"
#include "util/log.h"
#include "util/units.h"

#include <errno.h>
#include <unistd.h>

/* Returns the supervisor's answer. */
static int send_order(const struct vb_power_order *order)
{
	int fd = vb_cluster_connect(VB_SUPERVISOR_SOCKET), result = -EIO;

	if (fd < 0)
		return fd;
	if (send(fd, order, sizeof(*order), MSG_NOSIGNAL) < 0 ||
	    recv(fd, &result, sizeof(result), 0) < 0)
		result = -errno;
	close(fd);
	return result;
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
	struct vb_power_order order = { .on = false };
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
	err = send_order(&order);
	return err && vb_fail(-err, "cannot crash %s", words[0].value);
}

static int restore(const struct vb_fault *fault)
{
	for (unsigned host = 0; host < VB_MAX_HOSTS; host++) {
		struct vb_target link = { .scope = VB_SCOPE_HOST,
					  .host = vb_host_address(host, 0) };
		struct vb_power_order order = { .host = host, .on = true, .at = fault->at };
		int err = vb_target_covers(&fault->target, &link) ? send_order(&order) : 0;

		/* That is the answer past the last host. */
		if (err == -EINVAL)
			break;
		if (err)
			return vb_fail(-err, "cannot restore host%u", host) != 0;
	}
	return 0;
}

int vb_power_prepare(const struct vb_fault *fault)
{
	unsigned host;
	int device;

	/* Outside a cluster, such an address is like any other. */
	if (vb_host_address_parse(&fault->target.host, &host, &device) &&
	    (device < 0 || vb_in_cluster()) && vb_cluster_find_host(vb_host_name(host, 0).text) < 0)
		return 1;
	return fault->kind == VB_FAULT_RESTORE && vb_in_cluster() ? restore(fault) : 0;
}
