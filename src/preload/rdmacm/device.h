/* The stand-in for /dev/infiniband/rdma_cm. */
#pragma once

/* Opens an event channel. Of `flags`, O_CLOEXEC and O_NONBLOCK count. A negative errno on failure.
 */
int vb_ucma_open(int flags);
