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

/* The same over the bytes as they are copied to `to`. */
uint32_t vb_crc_copy(enum vb_crc_kind kind, uint32_t crc, void *to, const void *from,
		     uint32_t length);
