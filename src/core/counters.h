/* Counters, as they appear in ports/1/hw_counters. Linux's names are kept where it has one. */
#pragma once

#include "util/base.h"

#define VB_COUNTERS(X)                                                                             \
	X(SENT_PKTS, "sent_pkts")                                                                  \
	X(RCVD_PKTS, "rcvd_pkts")                                                                  \
	X(SENT_BYTES, "sent_bytes")                                                                \
	X(RCVD_BYTES, "rcvd_bytes")                                                                \
	X(DUPLICATE_REQUEST, "duplicate_request")                                                  \
	X(OUT_OF_SEQ_REQUEST, "out_of_seq_request")                                                \
	X(RCVD_RNR_ERR, "rcvd_rnr_err")                                                            \
	X(SEND_RNR_ERR, "send_rnr_err")                                                            \
	X(RCVD_SEQ_ERR, "rcvd_seq_err")                                                            \
	X(ACK_DEFERRED, "ack_deferred")                                                            \
	X(RETRY_EXCEEDED_ERR, "retry_exceeded_err")                                                \
	X(RETRY_RNR_EXCEEDED_ERR, "retry_rnr_exceeded_err")                                        \
	X(COMPLETER_RETRY_ERR, "completer_retry_err")                                              \
	X(SEND_ERR, "send_err")                                                                    \
	X(LINK_DOWNED, "link_downed")                                                              \
	X(RDMA_SENDS, "rdma_sends")                                                                \
	X(RDMA_RECVS, "rdma_recvs")                                                                \
	X(LOCAL_ACK_TIMEOUT_ERR, "local_ack_timeout_err")                                          \
	X(IMPLIED_NAK_SEQ_ERR, "implied_nak_seq_err")                                              \
	X(OUT_OF_BUFFER, "out_of_buffer")                                                          \
	X(ICRC_ERRORS, "rx_icrc_errors")                                                           \
	X(ECN_MARKED, "np_ecn_marked_roce_packets")                                                \
	X(CNP_SENT, "np_cnp_sent")                                                                 \
	X(CNP_HANDLED, "rp_cnp_handled")                                                           \
	X(REMOTE_ACCESS_ERRORS, "resp_remote_access_errors")                                       \
	X(INVALID_REQUESTS, "resp_invalid_requests")                                               \
	X(BAD_LENGTH, "rx_bad_length")                                                             \
	X(BAD_OPCODE, "rx_bad_opcode")                                                             \
	X(BAD_HEADER, "rx_bad_header")                                                             \
	X(BAD_PKEY, "rx_bad_pkey")                                                                 \
	X(BAD_QKEY, "rx_bad_qkey")                                                                 \
	X(BAD_SOURCE, "rx_bad_source")                                                             \
	X(BAD_QP, "rx_bad_qp")                                                                     \
	X(BAD_MAD, "rx_bad_mad")                                                                   \
	X(RETRANSMITTED_PKTS, "retransmitted_pkts")                                                \
	X(PROBES_SENT, "probes_sent")                                                              \
	X(PATH_CHANGES, "path_changes")                                                            \
	X(RECOVERED_BY_NAK, "recovered_by_nak")                                                    \
	X(RECOVERED_BY_PROBE, "recovered_by_probe")                                                \
	X(RECOVERED_BY_TIMEOUT, "recovered_by_timeout")                                            \
	X(FAULT_DROPS, "fault_drops")                                                              \
	X(TERMINATES_SENT, "terminates_sent")                                                      \
	X(TERMINATES_RCVD, "terminates_rcvd")                                                      \
	X(REQ_CQE_ERROR, "req_cqe_error")                                                          \
	X(RESP_CQE_ERROR, "resp_cqe_error")                                                        \
	X(QPS_CONNECTED, "qps_connected")                                                          \
	X(QPS_REACHED, "qps_reached")                                                              \
	X(REQUESTS_COMPLETED, "requests_completed")                                                \
	X(REQUEST_BYTES, "request_bytes")                                                          \
	X(SHM_MAPPED_BYTES, "shm_mapped_bytes")                                                    \
	X(SHM_CROSS_COPY_BYTES, "shm_cross_copy_bytes")                                            \
	X(SHM_RING_BYTES, "shm_ring_bytes")                                                        \
	X(SHM_MOVES, "shm_moves")                                                                  \
	X(SHM_MOVED_BYTES, "shm_moved_bytes")                                                      \
	X(SHM_PAUSES, "shm_pauses")                                                                \
	X(SHM_PAUSE_NS, "shm_pause_ns")

enum vb_counter {
#define VB_COUNTER_ID(id, name) VB_COUNTER_##id,
	VB_COUNTERS(VB_COUNTER_ID)
#undef VB_COUNTER_ID
	VB_COUNTER_COUNT
};

const char *vb_counter_name(enum vb_counter counter);

/* Adds to a counter that only one thread at a time writes, and that anyone may read. */
__attribute__((always_inline)) static inline void vb_tally(_Atomic uint64_t *counter,
							   uint64_t amount)
{
	vb_store(counter, vb_load(counter) + amount);
}
