#include "util/addr.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#define IPV4_AT 12

bool vb_addr_is_any(const struct vb_addr *addr)
{
	static const struct vb_addr zero;

	if (vb_addr_is_ipv4(addr))
		return memcmp(addr->bytes + IPV4_AT, &zero, 4) == 0;
	return vb_addr_equal(addr, &zero);
}

bool vb_addr_is_loopback(const struct vb_addr *addr)
{
	if (vb_addr_is_ipv4(addr))
		return addr->bytes[IPV4_AT] == 127;
	return memcmp(addr, &in6addr_loopback, sizeof(*addr)) == 0;
}

bool vb_addr_is_link_local(const struct vb_addr *addr)
{
	return addr->bytes[0] == 0xfe && (addr->bytes[1] & 0xc0) == 0x80;
}

struct vb_addr vb_addr_from_ipv4(const void *bytes)
{
	struct vb_addr addr = { .bytes = { [10] = 0xff, [11] = 0xff } };

	memcpy(addr.bytes + IPV4_AT, bytes, 4);
	return addr;
}

bool vb_addr_parse(struct vb_addr *addr, const char *text)
{
	struct in_addr ipv4;

	if (inet_pton(AF_INET, text, &ipv4) == 1) {
		*addr = vb_addr_from_ipv4(&ipv4);
		return true;
	}
	return inet_pton(AF_INET6, text, addr->bytes) == 1;
}

struct vb_addr_text vb_addr_format(const struct vb_addr *addr)
{
	struct vb_addr_text out;

	if (vb_addr_is_ipv4(addr))
		inet_ntop(AF_INET, addr->bytes + IPV4_AT, out.text, sizeof(out.text));
	else
		inet_ntop(AF_INET6, addr->bytes, out.text, sizeof(out.text));
	return out;
}

bool vb_addr_from_socket(struct vb_addr *addr, uint16_t *port, const struct sockaddr *from)
{
	const struct sockaddr_in *ipv4 = (const void *)from;
	const struct sockaddr_in6 *ipv6 = (const void *)from;

	if (from->sa_family == AF_INET)
		*addr = vb_addr_from_ipv4(&ipv4->sin_addr);
	else if (from->sa_family == AF_INET6)
		memcpy(addr, &ipv6->sin6_addr, sizeof(*addr));
	else
		return false;
	if (port)
		*port = ntohs(from->sa_family == AF_INET ? ipv4->sin_port : ipv6->sin6_port);
	return true;
}

socklen_t vb_addr_to_socket(const struct vb_addr *addr, uint16_t port, unsigned ifindex,
			    struct sockaddr_storage *to)
{
	struct sockaddr_in ipv4 = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };

	if (vb_addr_is_ipv4(addr)) {
		memcpy(&ipv4.sin_addr, addr->bytes + IPV4_AT, 4);
		memcpy(to, &ipv4, sizeof(ipv4));
		return sizeof(ipv4);
	}
	memcpy(&ipv6.sin6_addr, addr, sizeof(*addr));
	if (vb_addr_is_link_local(addr))
		ipv6.sin6_scope_id = ifindex;
	memcpy(to, &ipv6, sizeof(ipv6));
	return sizeof(ipv6);
}
