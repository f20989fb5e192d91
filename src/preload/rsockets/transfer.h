/* The calls that move data which librspreload misses or gets wrong. See carried.h. */
#pragma once

/* From now on each call looks whether its socket has SO_RCVTIMEO or SO_SNDTIMEO. */
void vb_transfer_expect_timeouts(void);
