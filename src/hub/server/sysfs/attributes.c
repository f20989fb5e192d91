/* The devices' files, in the forms of Linux's Documentation/ABI/stable/sysfs-class-infiniband. */
#include "hub/protocol/sysfs.h"
#include "hub/server/internal.h"
#include "hub/server/sysfs/tree.h"

#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>
#include <stdio.h>

/* Formats that take the device's name. */
#define DEVICE "sys/class/infiniband/%s"
#define PORT DEVICE "/ports/1"

struct text {
	char text[40];
};

/* Groups of four hex digits, as in GUIDs and GIDs. */
static struct text grouped(const void *data, size_t size)
{
	const uint8_t *bytes = data;
	struct text out;

	for (size_t i = 0; i < size; i += 2)
		snprintf(out.text + i / 2 * 5, 5, "%02x%02x", bytes[i], bytes[i + 1]);
	for (size_t i = 2; i < size; i += 2)
		out.text[i / 2 * 5 - 1] = ':';
	return out;
}

static struct text numbered(unsigned index)
{
	struct text out;

	snprintf(out.text, sizeof(out.text), "%u", index);
	return out;
}

/* Here a port's `name` and `index` are those that the client knows its device by. */
static struct text uverbs_name(const struct vb_port *port)
{
	struct text out;

	snprintf(out.text, sizeof(out.text), VB_UVERBS_PREFIX "%u", port->index);
	return out;
}

static void describe_node(struct vb_tree *tree, const struct vb_port *port, enum vb_kind kind)
{
	struct text guid = grouped(&port->guid, sizeof(port->guid));

	vb_tree_enter(tree, DEVICE, port->name);
	vb_tree_file(tree, "node_type", kind == VB_KIND_IWARP ? "4: RNIC" : "1: CA");
	vb_tree_file(tree, "node_guid", "%s", guid.text);
	vb_tree_file(tree, "sys_image_guid", "%s", guid.text);
	vb_tree_file(tree, "node_desc", "Verbena %s", vb_kind_name(kind));
	vb_tree_file(tree, "fw_ver", VB_VERSION);
	vb_tree_file(tree, "hw_rev", "0x0");
	vb_tree_file(tree, "hca_type", "Verbena");
	vb_tree_file(tree, "board_id", "Verbena");

	vb_tree_enter(tree, DEVICE "/device", port->name);
	vb_tree_file(tree, "numa_node", "-1");
	vb_tree_enter(tree, DEVICE "/device/infiniband/%s", port->name, port->name);
	vb_tree_enter(tree, DEVICE "/device/infiniband_verbs/%s", port->name,
		      uverbs_name(port).text);
	vb_tree_enter(tree, DEVICE "/device/net", port->name);
	if (strcmp(port->netdev, "lo") != 0)
		vb_tree_absent(tree, "lo");
	vb_tree_enter(tree, DEVICE "/device/net/%s", port->name, port->netdev);
	vb_tree_file(tree, "dev_id", "0x0");
	vb_tree_file(tree, "dev_port", "0");
	vb_tree_file(tree, "ifindex", "%u", port->ifindex);
	vb_tree_file(tree, "mtu", "%u", port->link_mtu);
}

static void describe_port(struct vb_tree *tree, const struct vb_port *port, enum vb_kind kind)
{
	bool ib = kind == VB_KIND_IB;

	vb_tree_enter(tree, PORT, port->name);
	vb_tree_file(tree, "state", port->up ? "4: ACTIVE" : "1: DOWN");
	vb_tree_file(tree, "phys_state", port->up ? "5: LinkUp" : "3: Disabled");
	vb_tree_file(tree, "link_layer", ib ? "InfiniBand" : "Ethernet");
	vb_tree_file(tree, "rate", "100 Gb/sec (4X EDR)");
	vb_tree_file(tree, "lid", "0x%x", port->lid);
	vb_tree_file(tree, "lid_mask_count", "0");
	vb_tree_file(tree, "sm_lid", "0x%x", ib ? VB_SM_LID : 0);
	vb_tree_file(tree, "sm_sl", "0");
	vb_tree_file(tree, "cap_mask", "0x%08x",
		     IBV_PORT_CM_SUP | (kind == VB_KIND_ROCE ? IBV_PORT_IP_BASED_GIDS : 0));

	vb_tree_enter(tree, PORT "/pkeys", port->name);
	for (unsigned i = 0; i < port->pkey_count; i++)
		vb_tree_file(tree, numbered(i).text, "0x%04x", port->pkeys[i]);
}

/* Linux refuses to read the attributes of an empty entry; here they are absent. */
static void describe_gid_attribute(struct vb_tree *tree, const struct vb_port *port,
				   const char *name, const char *value)
{
	if (!vb_tree_enter(tree, PORT "/gid_attrs/%s", port->name, name))
		return;
	for (unsigned i = 0; i < VB_GIDS; i++)
		if (value && !vb_addr_is_any(&port->gids[i]))
			vb_tree_file(tree, numbered(i).text, "%s", value);
		else
			vb_tree_absent(tree, numbered(i).text);
}

static void describe_gids(struct vb_tree *tree, const struct vb_port *port, enum vb_kind kind)
{
	if (vb_tree_enter(tree, PORT "/gids", port->name))
		for (unsigned i = 0; i < VB_GIDS; i++)
			vb_tree_file(tree, numbered(i).text, "%s",
				     grouped(&port->gids[i], sizeof(port->gids[i])).text);
	describe_gid_attribute(tree, port, "types",
			       kind == VB_KIND_ROCE ? "RoCE v2" : "IB/RoCE v1");
	describe_gid_attribute(tree, port, "ndevs", kind == VB_KIND_IB ? NULL : port->netdev);
}

static void counter_file(struct vb_tree *tree, const char *name, uint64_t value)
{
	vb_tree_file(tree, name, "%llu", (unsigned long long)value);
}

/* The specification's port counters. Data counts in words, and shared memory goes out and in. */
static void describe_port_counters(struct vb_tree *tree, const uint64_t totals[VB_COUNTER_COUNT])
{
	uint64_t local = totals[VB_COUNTER_SHM_MAPPED_BYTES] + totals[VB_COUNTER_SHM_RING_BYTES] +
			 totals[VB_COUNTER_SHM_CROSS_COPY_BYTES];

	counter_file(tree, "port_xmit_data", (totals[VB_COUNTER_SENT_BYTES] + local) / 4);
	counter_file(tree, "port_rcv_data", (totals[VB_COUNTER_RCVD_BYTES] + local) / 4);
	counter_file(tree, "port_xmit_packets", totals[VB_COUNTER_SENT_PKTS]);
	counter_file(tree, "port_rcv_packets", totals[VB_COUNTER_RCVD_PKTS]);
	counter_file(tree, "link_downed", totals[VB_COUNTER_LINK_DOWNED]);
}

static void describe_counters(struct vb_tree *tree, const struct vb_port *port,
			      const struct vb_client *client)
{
	uint64_t totals[VB_COUNTER_COUNT];

	if (vb_tree_enter(tree, PORT "/hw_counters", port->name)) {
		vb_processes_count(vb_hub_state(client->hub), client->ports[port->index], totals);
		for (int i = 0; i < VB_COUNTER_COUNT; i++)
			counter_file(tree, vb_counter_name((enum vb_counter)i), totals[i]);
	}
	if (vb_tree_enter(tree, PORT "/counters", port->name)) {
		vb_processes_count(vb_hub_state(client->hub), client->ports[port->index], totals);
		describe_port_counters(tree, totals);
	}
}

static void describe_device_node(struct vb_tree *tree, const struct vb_port *port)
{
	vb_tree_enter(tree, "sys/class/infiniband_verbs/%s", uverbs_name(port).text);
	vb_tree_file(tree, "abi_version", "1");
	vb_tree_file(tree, "ibdev", "%s", port->name);
	vb_tree_enter(tree, "dev/infiniband");
	vb_tree_link(tree, uverbs_name(port).text, "/dev/null");
}

static void describe_absence(struct vb_tree *tree, const struct vb_port *port)
{
	vb_tree_enter(tree, "sys/class/infiniband");
	vb_tree_absent(tree, port->name);
	vb_tree_enter(tree, "sys/class/infiniband_verbs");
	vb_tree_absent(tree, uverbs_name(port).text);
}

static void describe_device(struct vb_tree *tree, const struct vb_client *client, unsigned index)
{
	struct vb_port port = *client->ports[index]->shared;
	enum vb_kind kind = client->hub->config.kind;

	memcpy(port.name, client->config.devices[index].name, sizeof(port.name));
	port.index = (uint8_t)index;
	if (port.absent) {
		describe_absence(tree, &port);
		return;
	}
	describe_node(tree, &port, kind);
	describe_port(tree, &port, kind);
	describe_gids(tree, &port, kind);
	describe_counters(tree, &port, client);
	describe_device_node(tree, &port);
}

void vb_sysfs_describe(struct vb_tree *tree, const struct vb_client *client)
{
	for (unsigned i = 0; i < client->config.device_count; i++)
		describe_device(tree, client, i);
	vb_tree_enter(tree, "sys/class/infiniband_verbs");
	vb_tree_file(tree, "abi_version", "%d", IB_USER_VERBS_ABI_VERSION);
	vb_tree_enter(tree, "sys/class/misc/rdma_cm");
	vb_tree_file(tree, "abi_version", "%d", RDMA_USER_CM_ABI_VERSION);
	vb_tree_enter(tree, "dev/infiniband");
	vb_tree_link(tree, "rdma_cm", "/dev/null");
}
