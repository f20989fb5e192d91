/* Address handles. */
#include "device/explain.h"
#include "util/bytes.h"
#include "util/log.h"
#include "verbs/exports.h"

#define IPV4_AT 20

struct verbs_ah {
	union {
		struct ibv_ah ibv;
		struct vb_ah ah;
	};
	struct vb_object object;
};

static int destroy_ah(struct vb_object *object)
{
	((struct verbs_ah *)object->memory)->ah.pd->users--;
	object->device->nic.hca.ah_count--;
	return 0;
}

VB_EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *ibv_pd, struct ibv_ah_attr *attr)
{
	struct ibv_context *context = ibv_pd->context;
	struct verbs_ah *ah = vb_object_begin(context, __func__, sizeof(*ah));
	struct vb_device *device = vb_context_of(context)->device;
	struct vb_verbs_pd *pd = vb_pd_of(ibv_pd);
	int err;

	if (!ah)
		return NULL;
	if (device->nic.hca.kind == VB_KIND_IWARP)
		err = -EOPNOTSUPP;
	else if (device->nic.hca.ah_count == VB_MAX_AHS)
		err = vb_refuse(ENOMEM, "all %d address handles are in use", VB_MAX_AHS);
	else
		err = VB_IS_VALID(pd, device) ? vb_path_init(&ah->ah.path, &device->nic.hca, attr)
					      : -EINVAL;
	if (!err) {
		ah->ibv = (struct ibv_ah){ context, ibv_pd,
					   vb_object_add(&ah->object, context, ah, destroy_ah) };
		ah->ah.pd = pd->pd;
		pd->pd->users++;
		vb_explain_address(device, &ah->ah.path);
		device->nic.hca.ah_count++;
	}
	return vb_object_finish(context, ah, err);
}

VB_EXPORT int ibv_destroy_ah(struct ibv_ah *ibv)
{
	return vb_object_destroy(&((struct verbs_ah *)ibv)->object, __func__, ibv->handle);
}

/* The first 20 bytes are undefined for IPv4, so its header is known by its checksum. */
static bool holds_ipv4(const uint8_t *grh)
{
	uint32_t sum = 0;

	for (int i = IPV4_AT; i < VB_GRH_BYTES; i += 2)
		sum += vb_get_be16(grh + i);
	return grh[IPV4_AT] == 0x45 && (grh[0] >> 4 != 6 || sum % 0xffff == 0);
}

/* Fills in the way back, but for the source GID's index. Returns the address that was sent to. */
static struct vb_addr reverse(const uint8_t *grh, bool roce, struct ibv_global_route *route)
{
	struct vb_addr ours, theirs;

	if (roce && holds_ipv4(grh)) {
		theirs = vb_addr_from_ipv4(grh + IPV4_AT + 12);
		ours = vb_addr_from_ipv4(grh + IPV4_AT + 16);
		route->traffic_class = grh[IPV4_AT + 1];
	} else {
		memcpy(&theirs, grh + 8, sizeof(theirs));
		memcpy(&ours, grh + 24, sizeof(ours));
		route->traffic_class = (uint8_t)(vb_get_be32(grh) >> 20);
		route->flow_label = vb_get_be32(grh) & 0xfffff;
	}
	memcpy(&route->dgid, &theirs, sizeof(theirs));
	route->hop_limit = 0xff;
	return ours;
}

VB_EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_number,
				  struct ibv_wc *wc, struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	const struct vb_config *config = vb_context_of(context)->device->nic.config;
	struct vb_addr ours;
	union ibv_gid gid;

	*attr = (struct ibv_ah_attr){ .dlid = wc->slid, .sl = wc->sl, .port_num = port_number };
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	attr->is_global = 1;
	ours = reverse((const uint8_t *)grh, config->kind == VB_KIND_ROCE, &attr->grh);
	if (vb_addr_is_multicast(&ours))
		return 0;
	for (; ibv_query_gid(context, port_number, attr->grh.sgid_index, &gid) == 0;
	     attr->grh.sgid_index++) {
		if (memcmp(&gid, &ours, sizeof(gid)) == 0)
			return 0;
	}
	return -1;
}

VB_EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					       struct ibv_grh *grh, uint8_t port_number)
{
	struct ibv_ah_attr attr;

	if (ibv_init_ah_from_wc(pd->context, port_number, wc, grh, &attr) != 0)
		return NULL;
	return ibv_create_ah(pd, &attr);
}
