/* Addresses, NVMe qualified names, and identifiers that stay the same from run to run. */
#pragma once

#include "nvme/capsule.h"
#include "util/addr.h"

#define VB_NVME_PORT 4420
#define VB_NVME_MAX_NQN 223
#define VB_NVME_MAX_PATHS 8

struct vb_nvme_endpoint {
	struct sockaddr_storage socket;
	struct vb_addr addr;
	uint16_t port;
	char text[64];
};

/* "HOST", "HOST:PORT", "[IPV6]:PORT" or "IPV6". Returns 0, or a negative errno after a message. */
int vb_nvme_endpoint_parse(struct vb_nvme_endpoint *endpoint, const char *text);

/* False for families other than IPv4 and IPv6. */
bool vb_nvme_endpoint_set(struct vb_nvme_endpoint *endpoint, const struct sockaddr *from);

static inline bool vb_nvme_endpoint_equal(const struct vb_nvme_endpoint *a,
					  const struct vb_nvme_endpoint *b)
{
	return vb_addr_equal(&a->addr, &b->addr) && a->port == b->port;
}

/* Reads endpoints that commas separate. Returns their number, or an error as above. */
int vb_nvme_endpoints_parse(struct vb_nvme_endpoint endpoints[VB_NVME_MAX_PATHS], const char *text);

/* NULL for what is no reason to refuse a queue. */
const char *vb_nvme_cm_status_text(unsigned status);

/* "optimized", "non-optimized" and so on; NULL for what is no enum nvme_ana_state. */
const char *vb_nvme_ana_state_name(unsigned state);

/* Whether `nqn` has 1 to 223 bytes and no control character. As in Linux, any form will do. */
bool vb_nvme_nqn_valid(const char *nqn);

/* Returns 0, or -EINVAL after a message that calls the name `role`. */
int vb_nvme_nqn_check(const char *nqn, const char *role);

struct vb_nvme_uuid {
	uint8_t bytes[16];
};

/*
 * The name-based UUID of "`kind`\n`scope`\n`name`". A NULL scope stands for this machine. Hosts
 * remember these, so the recipe can never change.
 */
struct vb_nvme_uuid vb_nvme_uuid_derive(const char *kind, const char *scope, const char *name);

void vb_nvme_nqn_from_uuid(char nqn[NVME_NQN_LENGTH], const struct vb_nvme_uuid *uuid);

/* The name in /etc/nvme/hostnqn, as for nvme-cli, or else one derived from this machine. */
void vb_nvme_default_host_nqn(char nqn[NVME_NQN_LENGTH]);

/* Fills a fixed field of the specification: `text`, then blanks. */
void vb_nvme_pad(char *field, size_t size, const char *text);

/* The reverse, with anything unprintable replaced. `text` holds `size` + 1 bytes. */
void vb_nvme_unpad(char *text, const char *field, size_t size);
