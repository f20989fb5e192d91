/* What the device and its port say about themselves. */
#include "verbs/exports.h"

#include <endian.h>
#include <stdio.h>
#include <unistd.h>

/* 4X EDR. */
#define LINK_WIDTH 2
#define LINK_SPEED 32
#define LINK_SPEED_IN_100_MBITS 1000
#define PHYSICAL_DISABLED 3
#define PHYSICAL_LINK_UP 5

#define CLOCK_KHZ 1000000

/* Reads the port, and leaves the device unlocked. */
static int read_port(struct ibv_context *context, const char *verb, uint32_t number,
		     struct vb_port *port)
{
	int err = vb_context_lock(context, verb);
	struct vb_device *device = vb_context_of(context)->device;

	if (err)
		return err;
	vb_host_port(device->nic.host, device->nic.port.index, port);
	vb_verb_unlock(device);
	return number == VB_PORT ? 0 : -EINVAL;
}

static enum vb_kind kind_of(struct ibv_context *context)
{
	return vb_context_of(context)->device->nic.hca.kind;
}

static void describe_device(struct ibv_context *context, const struct vb_port *port,
			    struct ibv_device_attr *attr)
{
	const struct vb_queue_mem *queue_mem =
		vb_context_of(context)->device->nic.hca.mem_ref.queue_mem;

	*attr = (struct ibv_device_attr){
		.fw_ver = VB_VERSION,
		.node_guid = port->guid,
		.sys_image_guid = port->guid,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~(uint64_t)(getpagesize() - 1),
		.vendor_id = VB_VENDOR_ID,
		.vendor_part_id = VB_PART_ID,
		.max_qp = (int)queue_mem->qp_slots - VB_FIRST_QP_SLOT,
		.max_qp_wr = VB_MAX_WR,
		.device_cap_flags = vb_device_cap_flags(kind_of(context)),
		.max_sge = VB_MAX_SGE,
		.max_sge_rd = VB_MAX_SGE,
		.max_cq = (int)vb_max_cqs(queue_mem),
		.max_cqe = VB_MAX_CQE,
		.max_mr = (int)queue_mem->key_slots - 1,
		.max_pd = VB_MAX_PDS,
		.max_qp_rd_atom = VB_MAX_RD_ATOMIC,
		.max_res_rd_atom = VB_MAX_RD_ATOMIC * (int)queue_mem->qp_slots,
		.max_qp_init_rd_atom = VB_MAX_INIT_RD_ATOMIC,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_mw = (int)queue_mem->key_slots - 1,
		.max_srq = (int)vb_max_srqs(queue_mem),
		.max_srq_wr = VB_MAX_WR,
		.max_srq_sge = VB_MAX_SGE,
		.max_pkeys = port->pkey_count,
		.local_ca_ack_delay = 15,
		.phys_port_cnt = 1,
	};
	if (kind_of(context) == VB_KIND_IWARP)
		return;
	attr->max_ah = VB_MAX_AHS;
	attr->max_mcast_grp = attr->max_mcast_qp_attach = VB_MAX_ATTACHMENTS;
	attr->max_total_mcast_qp_attach = VB_MAX_ATTACHMENTS;
}

VB_EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	struct vb_port port;
	int err = read_port(context, __func__, VB_PORT, &port);

	if (!err)
		describe_device(context, &port, attr);
	return vb_positive_errno(err);
}

/* The caller's structure may be older or newer than ours. */
static void copy_out(void *to, size_t room, const void *from, size_t size)
{
	memset(to, 0, room);
	memcpy(to, from, VB_MIN(room, size));
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *out, size_t size)
{
	const uint32_t messages =
		IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
	const uint32_t all =
		messages | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
	struct ibv_device_attr_ex attr = {
		.odp_caps = { IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT, { .rc_odp_caps = all } },
		.completion_timestamp_mask = INT64_MAX,
		.hca_core_clock = CLOCK_KHZ,
		.max_dm_size = VB_MAX_DEVICE_MEMORY,
		.phys_port_cnt_ex = 1,
	};
	int err;

	if ((input && input->comp_mask) || size < sizeof(attr.orig_attr))
		return vb_positive_errno(-EINVAL);
	err = ibv_query_device(context, &attr.orig_attr);
	if (err)
		return err;
	attr.device_cap_flags_ex = attr.orig_attr.device_cap_flags;
	if (kind_of(context) != VB_KIND_IWARP) {
		attr.odp_caps.per_transport_caps.uc_odp_caps = messages | IBV_ODP_SUPPORT_WRITE;
		attr.odp_caps.per_transport_caps.ud_odp_caps = messages;
		attr.xrc_odp_caps = all;
	}
	copy_out(out, size, &attr, sizeof(attr));
	return 0;
}

static void count_violations(struct ibv_context *context, struct ibv_port_attr *attr)
{
	uint64_t totals[VB_COUNTER_COUNT] = { 0 };

	vb_hub_client_counters(vb_context_of(context)->device->nic.client, totals);
	attr->bad_pkey_cntr = (uint32_t)totals[VB_COUNTER_BAD_PKEY];
	attr->qkey_viol_cntr = (uint32_t)totals[VB_COUNTER_BAD_QKEY];
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *out,
		      size_t size)
{
	struct vb_port port;
	struct ibv_port_attr attr;
	int err = read_port(context, "ibv_query_port", number, &port);
	enum vb_kind kind = kind_of(context);

	if (err)
		return vb_positive_errno(err);
	attr = (struct ibv_port_attr){
		.state = port.up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port.active_mtu,
		.gid_tbl_len = VB_GIDS,
		.port_cap_flags =
			IBV_PORT_CM_SUP | (kind == VB_KIND_ROCE ? IBV_PORT_IP_BASED_GIDS : 0),
		.max_msg_sz = VB_MAX_MESSAGE,
		.pkey_tbl_len = port.pkey_count,
		.lid = port.lid,
		.sm_lid = port.lid ? VB_SM_LID : 0,
		.max_vl_num = 1,
		.active_width = LINK_WIDTH,
		.active_speed = LINK_SPEED,
		.phys_state = port.up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED,
		.link_layer =
			kind == VB_KIND_IB ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
		.flags = kind == VB_KIND_ROCE ? IBV_QPF_GRH_REQUIRED : 0,
	};
	if (kind == VB_KIND_IB)
		count_violations(context, &attr);
	copy_out(out, size, &attr, sizeof(attr));
	return 0;
}

/* For programs from before the structure grew: it ended with `flags`. */
VB_EXPORT int ibv_query_port(struct ibv_context *context, uint8_t number,
			     struct _compat_ibv_port_attr *attr)
{
	return query_port(context, number, (struct ibv_port_attr *)attr,
			  offsetof(struct ibv_port_attr, flags) + 1);
}

VB_EXPORT_NEW(int, ibv_query_port_speed,
	      (struct ibv_context * context, uint32_t number, uint64_t *speed))
{
	struct vb_port port;
	int err = read_port(context, "ibv_query_port_speed", number, &port);

	if (!err)
		*speed = port.up ? LINK_SPEED_IN_100_MBITS : 0;
	return vb_positive_errno(err);
}

static int describe_gid(struct ibv_context *context, const struct vb_port *port, uint32_t index,
			struct ibv_gid_entry *entry)
{
	enum vb_kind kind = kind_of(context);

	if (index >= VB_GIDS)
		return -EINVAL;
	*entry = (struct ibv_gid_entry){ .gid_index = index, .port_num = VB_PORT };
	if (index >= port->gid_count || vb_addr_is_any(&port->gids[index]))
		return -ENODATA;
	memcpy(&entry->gid, &port->gids[index], sizeof(entry->gid));
	entry->gid_type = kind == VB_KIND_ROCE ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;
	entry->ndev_ifindex = kind == VB_KIND_IB ? 0 : port->ifindex;
	return 0;
}

static int query_gid(struct ibv_context *context, uint32_t number, uint32_t index,
		     struct ibv_gid_entry *entry)
{
	struct vb_port port;
	int err = read_port(context, "ibv_query_gid", number, &port);

	return err ? err : describe_gid(context, &port, index, entry);
}

/* For the verbs that return -1. */
static int minus_one_with_errno(int err)
{
	return vb_positive_errno(err) ? -1 : 0;
}

VB_EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t number, int index,
			    union ibv_gid *gid)
{
	struct ibv_gid_entry entry = { 0 };
	int err = query_gid(context, number, (uint32_t)index, &entry);

	if (err && err != -ENODATA)
		return minus_one_with_errno(err);
	*gid = entry.gid;
	return 0;
}

/* Private to rdma-core, whose tools use it: 1 is RoCE v2, and 0 anything else. */
VB_EXPORT_NEW(int, ibv_query_gid_type,
	      (struct ibv_context * context, uint8_t number, unsigned index, int *type))
{
	struct ibv_gid_entry entry = { 0 };
	int err = query_gid(context, number, index, &entry);

	if (err && err != -ENODATA)
		return minus_one_with_errno(err);
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
	return 0;
}

VB_EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t number, uint32_t index,
				struct ibv_gid_entry *out, uint32_t flags, size_t size)
{
	struct ibv_gid_entry entry;
	int err =
		flags || size < sizeof(entry) ? -EINVAL : query_gid(context, number, index, &entry);

	if (!err)
		copy_out(out, size, &entry, sizeof(entry));
	return vb_positive_errno(err);
}

VB_EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				       size_t room, uint32_t flags, size_t size)
{
	struct ibv_gid_entry entry;
	struct vb_port port;
	size_t count = 0;
	int err = read_port(context, "ibv_query_gid_table", VB_PORT, &port);

	if (err || flags || size < sizeof(entry))
		return err ? err : -EINVAL;
	for (uint32_t index = 0; index < port.gid_count; index++) {
		if (describe_gid(context, &port, index, &entry) < 0)
			continue;
		if (count == room)
			return -EINVAL;
		copy_out((char *)entries + count++ * size, size, &entry, sizeof(entry));
	}
	return (ssize_t)count;
}

VB_EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
	struct vb_port port;
	int err = read_port(context, __func__, number, &port);

	if (err || index < 0 || index >= port.pkey_count)
		return minus_one_with_errno(err ? err : -EINVAL);
	*pkey = htobe16(port.pkeys[index]);
	return 0;
}

VB_EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t number, __be16 pkey)
{
	struct vb_port port;
	int err = read_port(context, __func__, number, &port);

	for (int index = 0; !err && index < port.pkey_count; index++) {
		if (port.pkeys[index] == be16toh(pkey))
			return index;
	}
	return minus_one_with_errno(err ? err : -ENOENT);
}

/* The device's clock, which stamps completions, is CLOCK_MONOTONIC in nanoseconds. */
static int query_rt_values(struct ibv_context *context VB_UNUSED, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
		return vb_positive_errno(-EINVAL);
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = vb_now() };
	return 0;
}

void vb_query_fill_ops(struct verbs_context *verbs)
{
	verbs->query_port = query_port;
	verbs->query_device_ex = query_device_ex;
	verbs->query_rt_values = query_rt_values;
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
}
