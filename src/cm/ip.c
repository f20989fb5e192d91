#include "cm/ip.h"

#include "util/bytes.h"

struct ip_header {
	uint8_t version;
	uint8_t ip_version; /* in the upper half */
	uint8_t source_port[2];
	uint8_t source[16], dest[16]; /* IPv4 comes last, after zeroes */
};
static_assert(sizeof(struct ip_header) == VB_CM_IP_HEADER_BYTES, "IP CM header wire size");

#define IPV4_AT 12

void vb_cm_ip_write(struct vb_cm_msg *request, const struct vb_cm_ip *ip)
{
	bool ipv4 = vb_addr_is_ipv4(&ip->dest);
	struct ip_header header = { .ip_version = (ipv4 ? 4 : 6) << 4 };
	size_t skip = ipv4 ? IPV4_AT : 0;

	vb_put_be16(header.source_port, ip->source_port);
	memcpy(header.source + skip, ip->source.bytes + skip, sizeof(header.source) - skip);
	memcpy(header.dest + skip, ip->dest.bytes + skip, sizeof(header.dest) - skip);
	memcpy(request->private_data, &header, sizeof(header));
	request->service_id = (uint64_t)ip->port_space << 16 | ip->dest_port;
}

bool vb_cm_ip_read(const struct vb_cm_msg *request, struct vb_cm_ip *ip)
{
	const struct ip_header *header = (const void *)request->private_data;

	if (header->version != 0 || request->service_id >> 32)
		return false;
	ip->port_space = (uint16_t)(request->service_id >> 16);
	ip->dest_port = (uint16_t)request->service_id;
	ip->source_port = vb_get_be16(header->source_port);
	if (header->ip_version >> 4 == 4) {
		ip->source = vb_addr_from_ipv4(header->source + IPV4_AT);
		ip->dest = vb_addr_from_ipv4(header->dest + IPV4_AT);
		return true;
	}
	memcpy(&ip->source, header->source, sizeof(ip->source));
	memcpy(&ip->dest, header->dest, sizeof(ip->dest));
	return header->ip_version >> 4 == 6;
}
