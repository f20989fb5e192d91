/* Which of the hub's ports each of a client's devices is. */
#include "hub/server/internal.h"

#include <errno.h>

struct vb_hub_port *vb_hub_find_port(struct vb_hub *hub, const struct vb_addr *addr)
{
	int index = vb_host_find_port(hub->host, addr);

	return index < 0 ? NULL : &hub->ports[index];
}

bool vb_client_has_port(const struct vb_client *client, const struct vb_hub_port *port)
{
	for (unsigned i = 0; i < client->config.device_count; i++)
		if (client->ports[i] == port)
			return true;
	return false;
}

/* A device that is named by its interface alone stays the same while its address changes. */
static bool follows_same_netdev(const struct vb_device_config *a, const struct vb_device_config *b)
{
	return a->follows_netdev && b->follows_netdev && strcmp(a->netdev, b->netdev) == 0 &&
	       vb_address_rank(&a->address) == vb_address_rank(&b->address);
}

static struct vb_hub_port *find(struct vb_hub *hub, const struct vb_device_config *device)
{
	struct vb_hub_port *second_best = NULL;

	vb_for_each_port(port, hub) {
		if (vb_addr_equal(&port->shared->address, &device->address) &&
		    (!*device->netdev || !*port->config.netdev ||
		     strcmp(device->netdev, port->config.netdev) == 0))
			return port;
		if (follows_same_netdev(&port->config, device) ||
		    (vb_addr_equal(&port->config.address, &device->address) &&
		     strcmp(device->netdev, port->config.netdev) == 0))
			second_best = port;
	}
	return second_best;
}

static bool is_in_use(struct vb_hub *hub, const struct vb_hub_port *port)
{
	vb_list_for_each(node, &hub->clients) {
		if (vb_client_has_port(vb_container_of(node, struct vb_client, link), port))
			return true;
	}
	return false;
}

/* Once the table is full, a port that nobody uses makes way. `client` is not yet listed. */
static struct vb_hub_port *find_room(struct vb_hub *hub, const struct vb_client *client)
{
	uint32_t count = vb_load(&hub->host->port_count);

	if (count < VB_MAX_PORTS) {
		vb_store_release(&hub->host->port_count, count + 1);
		return &hub->ports[count];
	}
	vb_for_each_port(port, hub) {
		if (!is_in_use(hub, port) && !(client && vb_client_has_port(client, port)))
			return port;
	}
	return NULL;
}

static void set_name(struct vb_hub_port *port, const struct vb_config *config, unsigned index)
{
	memcpy(port->name, config->devices[index].name, sizeof(port->name));
	port->named_among = config->device_count;
}

static struct vb_hub_port *create(struct vb_hub *hub, const struct vb_client *client,
				  const struct vb_device_config *device)
{
	struct vb_hub_port *port = find_room(hub, client);

	if (port) {
		*port = (struct vb_hub_port){ .shared = &hub->host->ports[port - hub->ports],
					      .config = *device };
		memset(port->shared, 0, sizeof(*port->shared));
	}
	return port;
}

/*
 * A program that sees only the second interface calls it verbena0. Faults and `stat` go by the
 * name, so it yields only to a longer list of devices, or to an equal one while nobody uses it.
 */
static bool renames(struct vb_hub *hub, const struct vb_config *config,
		    const struct vb_hub_port *port)
{
	return config->device_count > port->named_among ||
	       (config->device_count == port->named_among && !is_in_use(hub, port));
}

static int attach_device(struct vb_hub *hub, struct vb_client *client, unsigned index)
{
	struct vb_device_config *device = &client->config.devices[index];
	struct vb_hub_port *port;

	device->name[sizeof(device->name) - 1] = device->netdev[IF_NAMESIZE - 1] = '\0';
	port = find(hub, device);
	/* Links may have the same link-local address; any other belongs to one. */
	if (!port && !vb_addr_is_link_local(&device->address)) {
		const struct vb_hub_port *owner = vb_hub_find_port(hub, &device->address);

		if (owner && vb_addr_equal(&owner->shared->address, &device->address)) {
			vb_hub_explain(client, 0,
				       "the device at %s already runs with --netdev %s, not %s; "
				       "use that, or another --address",
				       vb_addr_format(&device->address).text, owner->config.netdev,
				       device->netdev);
			return -EBUSY;
		}
	}
	port = port ? port : create(hub, client, device);
	if (!port) {
		vb_hub_explain(client, 0, "this host's programs use %d devices, which is the limit",
			       VB_MAX_PORTS);
		return -ENOSPC;
	}
	if (*device->netdev && !*port->config.netdev)
		port->config = *device;
	if (renames(hub, &client->config, port))
		set_name(port, &client->config, index);
	client->ports[index] = port;
	return 0;
}

/* A visitor that names the host, and no device of it, gets the first. */
static int attach_visitor(struct vb_hub *hub, struct vb_client *client)
{
	const struct vb_addr *address = &client->config.address;
	struct vb_addr host = vb_config_host(&hub->config);

	client->config.device_count = 0;
	client->port = vb_hub_find_port(hub, address);
	if (!client->port && vb_addr_equal(address, &host) && vb_load(&hub->host->port_count))
		client->port = hub->ports;
	return client->port ? 0 : -ESRCH;
}

/* Whether attaching would change nothing, so that the interfaces need no fresh look. */
static bool is_known(struct vb_hub *hub, const struct vb_device_config *device)
{
	const struct vb_hub_port *port = find(hub, device);

	return port && vb_addr_equal(&port->shared->address, &device->address) &&
	       strncmp(port->name, device->name, sizeof(device->name)) == 0 &&
	       (!*device->netdev || *port->config.netdev);
}

int vb_devices_attach(struct vb_hub_state *state, struct vb_client *client)
{
	struct vb_config *config = &client->config;
	bool known = true;
	int err = 0;

	if (client->visitor)
		return attach_visitor(&state->hub, client);
	config->device_count = VB_MAX(config->device_count, config->device + 1);
	config->devices[config->device].address = config->address;
	for (unsigned i = 0; i < config->device_count; i++)
		known &= is_known(&state->hub, &config->devices[i]);
	/* The client may have seen a change of which netlink has yet to tell us. */
	if (!known)
		vb_ports_refresh(state);
	for (unsigned i = 0; !err && i < config->device_count; i++)
		err = attach_device(&state->hub, client, i);
	client->port = client->ports[config->device];
	if (!err && *config->netdev && vb_ports_follow(state))
		err = vb_hub_explain(client, EPERM, "cannot follow %s by netlink", config->netdev);
	if (!known)
		vb_ports_refresh(state);
	return err;
}

int vb_devices_start(struct vb_hub_state *state)
{
	struct vb_hub *hub = &state->hub;
	int err = hub->config.device_count && *hub->config.netdev ? vb_ports_follow(state) : 0;

	static_assert(VB_MAX_DEVICES <= VB_MAX_PORTS, "there is room");
	for (unsigned i = 0; i < hub->config.device_count; i++) {
		create(hub, NULL, &hub->config.devices[i]);
		set_name(&hub->ports[i], &hub->config, i);
	}
	vb_ports_refresh(state);
	return err;
}

bool vb_devices_differ(struct vb_hub_state *state, const struct vb_config *config)
{
	uint32_t count = vb_load(&state->hub.host->port_count);

	if (count != config->device_count)
		return count > 0;
	for (unsigned i = 0; i < count; i++) {
		const struct vb_hub_port *port = find(&state->hub, &config->devices[i]);

		if (!port ||
		    strncmp(port->config.netdev, config->devices[i].netdev, IF_NAMESIZE) != 0)
			return true;
	}
	return false;
}
