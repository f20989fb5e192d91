/* The options of `verbena run`, which reach programs as VERBENA_* variables. */
#pragma once

#include "core/limits.h"
#include "util/addr.h"

#include <limits.h>
#include <net/if.h>

#define VB_MAX_DEVICES 16
#define VB_DEVICE_NAME_BYTES IBV_SYSFS_NAME_MAX

/* One of the devices that a program sees. */
struct vb_device_config {
	char name[VB_DEVICE_NAME_BYTES]; /* from VERBENA_NAME, or "verbena" and its place */
	char netdev[IF_NAMESIZE];	 /* from VERBENA_NETDEV; all devices have one, or none */
	struct vb_addr address;		 /* from VERBENA_ADDRESS, or its default */
	bool follows_netdev;		 /* it is the default, so another may take its place */
};

struct vb_config {
	char dir[PATH_MAX]; /* VERBENA_DIR, absolute */
	enum vb_kind kind;  /* VERBENA_DEVICE */
	struct vb_device_config devices[VB_MAX_DEVICES];
	uint8_t device_count;	  /* VERBENA_DEVICES, or what the lists imply */
	uint8_t device;		  /* the selected one: the first, until vb_config_select */
	char netdev[IF_NAMESIZE]; /* its interface; empty if nothing off this host may connect */
	struct vb_addr address;	  /* and its address */
	bool wire;		  /* VERBENA_WIRE, or implied by faults or capture */
	bool zero_copy, zero_copy_eager; /* VERBENA_ZERO_COPY */
	bool strict_recovery;		 /* VERBENA_RECOVERY */
	uint8_t ack_timeout;	/* VERBENA_ACK_TIMEOUT as a QP's `timeout`; 0 if not given */
	char faults[PATH_MAX];	/* VERBENA_FAULTS, absolute; may be empty */
	char capture[PATH_MAX]; /* VERBENA_CAPTURE, likewise */
	bool mpa_crc;		/* VERBENA_MPA_CRC */
	uint8_t mpa_revision;	/* VERBENA_MPA */
	bool mpa_peer_to_peer;	/* likewise */
};

/* Reads the environment. Returns 0, or a negative errno after one line that names the cause. */
int vb_config_load(struct vb_config *config);

/* This process's configuration, read at first use. NULL, with errno set, if it is bad. */
const struct vb_config *vb_config_get(void);

/* The rest is in devices.c. */

/* The part of vb_config_load that reads the lists of devices. */
int vb_config_load_devices(struct vb_config *config);

/* A link that is then opened with this configuration stands for that device. */
void vb_config_select(struct vb_config *config, unsigned device);

static inline const char *vb_config_name(const struct vb_config *config)
{
	return config->devices[config->device].name;
}

/*
 * The address that names the host's hub. A first device on loopback makes a host of its own. All
 * devices with other addresses belong to the machine, whose name is 0.0.0.0.
 */
struct vb_addr vb_config_host(const struct vb_config *config);

/* How good a default an address is, from 3 down to 1: IPv4, IPv6, link-local IPv6. */
int vb_address_rank(const struct vb_addr *addr);

/* "roce", "ib" or "iwarp". */
const char *vb_kind_name(enum vb_kind kind);

/* Any letter case. */
bool vb_kind_parse(enum vb_kind *kind, const char *text);

struct ifaddrs;

/* Takes the IP address from an entry of getifaddrs, if it is on `netdev` or that is empty. */
bool vb_interface_address(const struct ifaddrs *entry, const char *netdev, struct vb_addr *addr);
