/*
 * The cluster's network: a bridge for each device of a host, and a veth pair from it to each host.
 * The switch is the supervisor's network namespace, and `to_switch` a netlink socket in it.
 */
#pragma once

#include "cli/cluster/cluster.h"

struct nl_sock;

/* In the caller's network namespace. NULL after a report. */
struct nl_sock *vb_network_open(void);
void vb_network_close(struct nl_sock *sock);

int vb_network_make_bridges(struct nl_sock *to_switch, const struct vb_cluster *cluster);

/* For a host's init, in its new namespaces: makes eth0 and the rest, and brings them up. */
int vb_network_plug_in(struct nl_sock *to_switch, const struct vb_cluster *cluster, unsigned host);

/* From now on the switch takes nothing from the host, though its links still look alive. */
int vb_network_silence(struct nl_sock *to_switch, const struct vb_cluster *cluster, unsigned host);

/* Removes what is left of a dead host's links. */
void vb_network_unplug(struct nl_sock *to_switch, const struct vb_cluster *cluster, unsigned host);
