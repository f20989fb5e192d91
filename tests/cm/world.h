/* Two connection managers and the network between them, in virtual time. */
#pragma once

#include "cm/cm.h"

#define MAX_CONNECTIONS 8
#define MAX_EVENTS 8

/* One end of a connection, as its owner has seen it. */
struct end {
	struct vb_cm_conn *conn; /* NULL before it exists and after its release */
	unsigned requests;
	unsigned event_count;
	enum vb_cm_event events[MAX_EVENTS];
	vb_time last_event_at;
	struct vb_cm_msg heard; /* the last message that came with a request or an event */
};

struct host {
	struct vb_cm cm;
	struct world *world;
	struct vb_addr addr;
	bool listening;
	struct end ends[MAX_CONNECTIONS]; /* by service ID; requests beyond it are all taken */
};

struct world {
	struct host client, server;
	struct vb_timers timers;
	struct vb_random random;
	vb_time now;
	struct vb_list in_flight;
	vb_time last_arrival; /* keeps datagrams in order, but for their jitter */
	bool patient;	      /* for the client's new connections */

	/* The network. The first three are probabilities. */
	double loss, duplication, corruption;
	vb_time jitter;
	unsigned drop_next[VB_CM_SIDR_REP + 1]; /* by kind */

	unsigned sent[VB_CM_SIDR_REP + 1];
	unsigned fates[VB_CM_WRONG_SOURCE + 1];
};

struct world *world_create(uint64_t seed);
void world_destroy(struct world *world);
void world_run(struct world *world, vb_time duration);

/* The host forgets everything without a word, as after a power cut. */
void host_restart(struct host *host);

/* Starts the client's connection `index`. Its QP is 0x100 + index, and private byte 0 `index`. */
struct end *world_connect(struct world *world, unsigned index, enum vb_cm_kind kind);
/* Accepts it with QP 0x200 + index, and private byte 0 set to 0x80 + index. */
int world_accept(struct world *world, unsigned index);

void end_release(struct world *world, struct end *end);
unsigned end_count(const struct end *end, enum vb_cm_event event);
