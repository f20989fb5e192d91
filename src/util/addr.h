/* IP addresses in the form of a RoCEv2 GID: IPv6, with IPv4 as ::ffff:a.b.c.d. */
#pragma once

#include "util/base.h"

#include <string.h>
#include <sys/socket.h>

struct vb_addr {
	uint8_t bytes[16];
};

struct vb_addr_text {
	char text[46];
};

static inline bool vb_addr_equal(const struct vb_addr *a, const struct vb_addr *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

static inline bool vb_addr_is_ipv4(const struct vb_addr *addr)
{
	return memcmp(addr->bytes, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0;
}

static inline bool vb_addr_is_multicast(const struct vb_addr *addr)
{
	return vb_addr_is_ipv4(addr) ? addr->bytes[12] >> 4 == 0xe : addr->bytes[0] == 0xff;
}

bool vb_addr_is_any(const struct vb_addr *addr);
bool vb_addr_is_loopback(const struct vb_addr *addr);
bool vb_addr_is_link_local(const struct vb_addr *addr);

/* From four bytes in network order. */
struct vb_addr vb_addr_from_ipv4(const void *bytes);

/* Numeric addresses only. */
bool vb_addr_parse(struct vb_addr *addr, const char *text);

/* For use within one expression: printf("%s", vb_addr_format(&addr).text). */
struct vb_addr_text vb_addr_format(const struct vb_addr *addr);

/* False for families other than IPv4 and IPv6. `port` may be NULL; ports are in host order. */
bool vb_addr_from_socket(struct vb_addr *addr, uint16_t *port, const struct sockaddr *from);

/* `ifindex` is the scope of a link-local address. Returns the length. */
socklen_t vb_addr_to_socket(const struct vb_addr *addr, uint16_t port, unsigned ifindex,
			    struct sockaddr_storage *to);
