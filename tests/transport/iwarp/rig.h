/* One end of an iWARP connection, on the real core, with no socket, thread or clock. */
#pragma once

#include "core/events.h"
#include "transport/iwarp/proto/conn.h"

#define RIG_BYTES (512 * 1024)
#define RIG_GUARD 64
#define RIG_IOVA 0x100000
#define RIG_DEPTH 16

/* Regions over the same memory, which starts at RIG_IOVA in each. */
enum rig_key {
	RIG_OPEN,
	RIG_LOCAL_ONLY,
	RIG_OTHER_PD,
	RIG_KEYS,
};

struct rig {
	struct vb_hca hca;
	struct vb_atomic_lock atomic_locks[VB_ATOMIC_LOCKS];
	struct vb_pd pd, other_pd;
	struct vb_cq cq;
	struct vb_qp qp;
	struct vb_mr regions[RIG_KEYS];
	struct vb_iwarp conn;
	uint32_t events; /* 1 << enum ibv_event_type */
	uint32_t size;
	uint8_t *memory; /* zeroed, with RIG_GUARD more bytes on either side */
};

/* Aborts if it fails. Keys are the same each time. */
struct rig *rig_new(const struct vb_mpa_terms *terms, uint32_t size);
void rig_free(struct rig *rig);

struct ibv_sge rig_sge(const struct rig *rig, uint32_t offset, uint32_t length);
int rig_post_recv(struct rig *rig, uint32_t offset, uint32_t length);

/* A signalled request for the same offset at the peer, under the key that its RIG_OPEN has. */
struct ibv_send_wr rig_request(const struct rig *rig, enum ibv_wr_opcode opcode,
			       struct ibv_sge *sge);
int rig_post(struct rig *rig, struct ibv_send_wr *wr);

/* As a socket would, takes at most `room` bytes of what the connection has to send. */
size_t rig_output(struct rig *rig, uint8_t *bytes, size_t room);

/* Flushes and announces as the device would, then polls. */
int rig_poll(struct rig *rig, int most, struct ibv_wc *wc);

bool rig_is_zero(const uint8_t *bytes, size_t length);
