/*
 * The processes of a test. Node 0 runs the test; the others are copies of this program that do
 * what it tells them, so that a test reads from top to bottom and asserts in one place.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <sys/types.h>

#define NODES 4

/* This process's device, opened by device_open. */
extern struct ibv_context *device;

/* Returns 0 or an errno. */
int device_open(void);

static inline bool is_iwarp(void)
{
	return device->device->transport_type == IBV_TRANSPORT_IWARP;
}

/* Runs on any node, so it must not assert. What it changes in its two arguments is copied back. */
typedef int node_function(void *object, void *args);

/* Starts the node if need be. Fails the test if the node is dead or does not answer. */
int node_call(int node, node_function *function, void *object, size_t object_size, void *args,
	      size_t args_size);

/* The two halves of node_call, for work that several nodes do at once. Not for node 0. */
void node_begin(int node, node_function *function, void *object, size_t object_size, void *args,
		size_t args_size);
int node_end(int node, void *object, size_t object_size, void *args, size_t args_size);

/* `launcher` is a shell command to put before this program's name when a node is started. */
void nodes_configure(const char *launcher);

bool node_is_alive(int node);
pid_t node_pid(int node);
void node_stop(int node);
void node_continue(int node);
void node_kill(int node);
/* Lets it exit, and returns its wait status. */
int node_reap(int node);

/* Lets every node exit. Returns false if one did not exit with 0. */
bool nodes_finish(void);

/* The main function of the other nodes. */
int node_serve(int fd);
