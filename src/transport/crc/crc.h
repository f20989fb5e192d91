/*
 * The CRCs of RoCE and iWARP. A sender takes them over its own copy of the data, since a program
 * may change memory that is being read, and does both in one pass. Any thread may call these.
 */
#pragma once

#include "util/base.h"

enum vb_crc_kind {
	VB_CRC32,  /* Ethernet's, for the ICRC */
	VB_CRC32C, /* iSCSI's, for MPA */
};

/* Carries `crc` on over more bytes. The CRC of nothing is 0. */
uint32_t vb_crc(enum vb_crc_kind kind, uint32_t crc, const void *bytes, uint32_t length);

/* The same over the bytes as they are copied to `to`, which may overlap them from below. */
uint32_t vb_crc_copy(enum vb_crc_kind kind, uint32_t crc, void *to, const void *from,
		     uint32_t length);

/*
 * Up to 64 bytes that come first, at the end of zeroes. Their first four are inverted, which is all
 * that the CRC's initial value does.
 */
struct vb_crc_front {
	uint64_t words[8];
};

/* The CRC of `front` and then of the bytes, in one pass. They are copied, unless `to` is NULL. */
uint32_t vb_crc_after(enum vb_crc_kind kind, const struct vb_crc_front *front, void *to,
		      const void *from, uint32_t length);
