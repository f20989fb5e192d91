/*
 * The names and addresses of a cluster's hosts. They are the same in every cluster, so a name needs
 * no look-up: interface ethD of hostN has the address 10.88.D.(N+1).
 */
#pragma once

#include "util/addr.h"

#define VB_MAX_HOSTS 128

struct vb_host_name {
	char text[32];
};

struct vb_addr vb_host_address(unsigned host, unsigned device);

/* "host1" for its first device, and "host1-eth2" for another. */
struct vb_host_name vb_host_name(unsigned host, unsigned device);

/* Reads "host1" or "host1-eth2", in any letter case. `*device` is -1 if the name has none. */
bool vb_host_name_parse(const char *text, unsigned *host, int *device);

/* The same for an address that a cluster's host may have. */
bool vb_host_address_parse(const struct vb_addr *addr, unsigned *host, int *device);

/* Reads an IP address or a name. A name without a device gives 10.88.255.N, which means them all.
 */
bool vb_host_resolve(struct vb_addr *addr, const char *text);

/* Whether `addr` is `whole`, or one of the addresses that `whole` stands for. */
bool vb_host_covers(const struct vb_addr *whole, const struct vb_addr *addr);

/* The reverse of vb_host_resolve: a name for all of a host's devices, and otherwise the address. */
struct vb_addr_text vb_host_format(const struct vb_addr *addr);
