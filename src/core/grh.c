/* The routing header that a UD receive buffer starts with. IBTA annex A17.4.5.2. */
#include "core/responder.h"

#include "util/bytes.h"

#include <netinet/in.h>

#define IPV4_HEADER 20
#define UDP_HEADER 8
#define BTH_DETH_ICRC (12 + 8 + 4)
#define NEXT_HEADER_BTH 0x1b

static void build_ipv4(uint8_t *header, const struct vb_path *path, uint32_t payload)
{
	uint32_t sum = 0;

	header[0] = 0x45;
	header[1] = path->traffic_class;
	vb_put_be16(header + 2, (uint16_t)(IPV4_HEADER + payload));
	header[6] = 0x40; /* do not fragment */
	header[8] = path->hop_limit;
	header[9] = IPPROTO_UDP;
	memcpy(header + 12, path->source.bytes + 12, 4);
	memcpy(header + 16, path->dest.bytes + 12, 4);
	for (int i = 0; i < IPV4_HEADER; i += 2)
		sum += vb_get_be16(header + i);
	sum = (sum & 0xffff) + (sum >> 16);
	vb_put_be16(header + 10, (uint16_t) ~(sum + (sum >> 16)));
}

void vb_grh_build(uint8_t grh[VB_GRH_BYTES], enum vb_kind kind, const struct vb_path *path,
		  uint32_t length, bool with_immediate)
{
	bool roce = kind == VB_KIND_ROCE;
	uint32_t payload = (roce ? UDP_HEADER : 0) + BTH_DETH_ICRC + (with_immediate ? 4 : 0) +
			   (uint32_t)vb_align_up(length, 4);

	memset(grh, 0, VB_GRH_BYTES);
	if (roce && vb_addr_is_ipv4(&path->dest)) {
		build_ipv4(grh + VB_GRH_BYTES - IPV4_HEADER, path, payload);
		return;
	}
	vb_put_be32(grh,
		    UINT32_C(6) << 28 | (uint32_t)path->traffic_class << 20 | path->flow_label);
	vb_put_be16(grh + 4, (uint16_t)payload);
	grh[6] = roce ? IPPROTO_UDP : NEXT_HEADER_BTH;
	grh[7] = path->hop_limit;
	memcpy(grh + 8, &path->source, sizeof(path->source));
	memcpy(grh + 24, &path->dest, sizeof(path->dest));
}
