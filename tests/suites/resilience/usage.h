/* What a process uses, from /proc. */
#pragma once

#include <sys/types.h>

/* A whole number from the environment. */
long setting(const char *name, long fallback);

/* The hub that the script started, from VB_HUB_PID. */
pid_t hub_pid(void);

long descriptors_of(pid_t pid);
long udp_sockets_of(pid_t pid);
long memfd_mappings_of(pid_t pid);
/* Its proportional share of memory. */
long kibibytes_of(pid_t pid);
/* These two count all its threads. */
long context_switches_of(pid_t pid);
long cpu_nanoseconds_of(pid_t pid);
