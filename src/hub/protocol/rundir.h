/* The runtime directory, where programs find their hub. */
#pragma once

#include "hub/protocol/config.h"

#include <sys/un.h>

/* A hub's files are its name with one of these after it. */
#define VB_SOCKET_SUFFIX ".socket"
#define VB_LOCK_SUFFIX ".lock"
#define VB_VIEW_SUFFIX ".view"

/* A file system in memory that exists only inside a cluster, and that all its hosts share. */
#define VB_CLUSTER_DIR "/dev/shm/.verbena"
/* One runtime directory serves every host, since launchers copy variables from host to host. */
#define VB_CLUSTER_RUNDIR VB_CLUSTER_DIR "/run"
/* Has the runtime directories of the other users that root's programs become. */
#define VB_CLUSTER_USERS VB_CLUSTER_DIR "/users"

bool vb_in_cluster(void);

struct vb_hub_file {
	char name[96];
};

/* Finds or makes the user's default directory. Reports its failure. */
int vb_rundir_default(char dir[PATH_MAX]);

/* Whether this process began as root, whose directory `dir` is, and has since become another user.
 */
bool vb_rundir_is_former_users(const char *dir);

/*
 * Replaces such a directory by one of the new user's, the same for all who come from it. Root's hub
 * is not kept, since its clients can write to each other's memory. Reports its failure.
 */
int vb_rundir_follow_user(char dir[PATH_MAX]);

uint64_t vb_rundir_hash(const char *dir);

/* Makes `dir` if absent, and checks that it is private. Returns a descriptor, or reports. */
int vb_rundir_open(const char *dir);

/* A file of the hub for this kind, address and network namespace: "roce@127.0.0.1@NETNS.lock". */
struct vb_hub_file vb_hub_file(const struct vb_config *config, const char *suffix);

/* If `name` is the socket of a hub of this network namespace or cluster, sets kind and address. */
bool vb_hub_file_parse(struct vb_config *config, const char *name);

/* Where the socket `name` is. If the path is too long for a socket, it leads through `dir_fd`. */
struct sockaddr_un vb_hub_address(const char *dir, int dir_fd, const char *name);
