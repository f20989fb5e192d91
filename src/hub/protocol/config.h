/* The options of `verbena run`, which reach programs as VERBENA_* variables. */
#pragma once

#include "core/limits.h"
#include "util/addr.h"

#include <limits.h>
#include <net/if.h>

struct vb_config {
	char dir[PATH_MAX];	  /* VERBENA_DIR, absolute */
	enum vb_kind kind;	  /* VERBENA_DEVICE */
	char netdev[IF_NAMESIZE]; /* VERBENA_NETDEV; empty if nothing off this host may connect */
	struct vb_addr address;	  /* VERBENA_ADDRESS, or its default */
	bool wire;		  /* VERBENA_WIRE, or implied by faults or capture */
	bool zero_copy;		  /* VERBENA_ZERO_COPY */
	bool strict_recovery;	  /* VERBENA_RECOVERY */
	uint8_t ack_timeout;	  /* VERBENA_ACK_TIMEOUT as a QP's `timeout`; 0 if not given */
	char faults[PATH_MAX];	  /* VERBENA_FAULTS, absolute; may be empty */
	char capture[PATH_MAX];	  /* VERBENA_CAPTURE, likewise */
	bool mpa_crc;		  /* VERBENA_MPA_CRC */
	uint8_t mpa_revision;	  /* VERBENA_MPA */
	bool mpa_peer_to_peer;	  /* likewise */
};

/* Reads the environment. Returns 0, or a negative errno after one line that names the cause. */
int vb_config_load(struct vb_config *config);

/* This process's configuration, read at first use. NULL, with errno set, if it is bad. */
const struct vb_config *vb_config_get(void);

/* "roce", "ib" or "iwarp". */
const char *vb_kind_name(enum vb_kind kind);

/* Any letter case. */
bool vb_kind_parse(enum vb_kind *kind, const char *text);

struct ifaddrs;

/* Takes the IP address from an entry of getifaddrs, if it is on `netdev` or that is empty. */
bool vb_interface_address(const struct ifaddrs *entry, const char *netdev, struct vb_addr *addr);
