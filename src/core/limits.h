/* What a device offers, and the arithmetic of its numbers. */
#pragma once

#include "util/base.h"
#include "util/clock.h"

#include <infiniband/verbs.h>

enum vb_kind {
	VB_KIND_ROCE,
	VB_KIND_IB,
	VB_KIND_IWARP,
};

#define VB_MAX_SGE 16
#define VB_MAX_WR 32768
#define VB_MAX_CQE ((1 << 20) - 1)
#define VB_MAX_INLINE 1024
#define VB_MIN_INLINE 64
#define VB_MAX_RD_ATOMIC 16
/* A requester may be allowed more than it will use: programs pass on what their peer offers. */
#define VB_MAX_INIT_RD_ATOMIC 128
#define VB_MAX_MESSAGE (UINT32_C(1) << 31)
#define VB_KEY_INDEX_BITS 18
#define VB_MAX_KEYS (1 << VB_KEY_INDEX_BITS)

#define VB_MAX_PDS (1 << 20)
#define VB_MAX_AHS (1 << 20)
#define VB_GRH_BYTES 40
#define VB_PORT 1
#define VB_DEFAULT_PKEY 0xffff

/* A QP number is the slot of its process, then 16 bits of that process's choosing. */
#define VB_SLOTS 256
#define VB_QPS_PER_SLOT 65536
#define VB_FIRST_QP_SLOT 16 /* low numbers are special, whatever the slot */
#define VB_MULTICAST_QPN 0xffffff
#define VB_PSN_MASK 0xffffff

static inline uint32_t vb_qpn_slot(uint32_t qpn)
{
	return (qpn >> 16) & 0xff;
}

/* Names a process for as long as its hub lives: a serial number, then its slot. Never 0. */
typedef uint32_t vb_process_id;

static inline uint32_t vb_process_slot(vb_process_id id)
{
	return id & 0xff;
}

/* How far `a` is ahead of `b`, between -2^23 and 2^23 - 1. */
static inline int32_t vb_psn_diff(uint32_t a, uint32_t b)
{
	return (int32_t)((a - b) << 8) >> 8;
}

static inline uint32_t vb_mtu_bytes(enum ibv_mtu mtu)
{
	return UINT32_C(128) << mtu;
}

/* How many packets, and so PSNs, a message takes. */
static inline uint32_t vb_packet_count(uint32_t length, enum ibv_mtu mtu)
{
	return length ? ((length - 1) >> (7 + mtu)) + 1 : 1;
}

/* A QP's `timeout` attribute as a duration; 0 means for ever. */
static inline vb_time vb_ack_timeout(uint8_t exponent)
{
	return exponent ? (vb_time)4096 << exponent : VB_NEVER;
}

/* A `min_rnr_timer` code as a duration: IBTA volume 1, table 45. */
static inline vb_time vb_rnr_delay(uint8_t code)
{
	unsigned step = code ? code : 32;

	if (step == 1)
		return 10 * VB_US;
	return ((step & 1 ? 30 : 20) * VB_US) << (step / 2 - 1);
}

/* InfiniBand 1.5 values, which older headers lack. They are ABI. */
#define VB_ACCESS_FLUSH_GLOBAL (1 << 8)
#define VB_ACCESS_FLUSH_PERSISTENT (1 << 9)
#define VB_FLUSH_GLOBAL 1
#define VB_FLUSH_PERSISTENT 2
#define VB_FLUSH_WHOLE_MR 1
#define VB_WC_FLUSH 8
#define VB_WC_ATOMIC_WRITE 9
#define VB_WR_FLUSH 14
#define VB_WR_ATOMIC_WRITE 15
