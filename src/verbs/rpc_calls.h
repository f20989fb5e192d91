/*
 * What processes ask each other about objects that they share. An answer is given by the other
 * process's device thread. All under the device's lock.
 */
#pragma once

#include "verbs/objects.h"

enum vb_rpc_call_type {
	/* sharing.c: to each process that has the context */
	VB_ASK_DESCRIPTION,
	VB_ASK_IF_UNUSED,
	VB_ASK_TO_END,
	/* xrc_target.c: to the process that made the QP */
	VB_ASK_TO_OPEN_QP,
	VB_ASK_TO_CLOSE_QP,
	VB_ASK_TO_MODIFY_QP,
	VB_ASK_TO_QUERY_QP,
	VB_ASK_FOR_QP_EVENTS,
};

enum vb_shared_kind {
	VB_SHARED_PD,
	VB_SHARED_REGION,
	VB_SHARED_DEVICE_MEMORY,
};

/* What an importer needs to know. */
struct vb_description {
	vb_process_id owner;
	uint32_t key;
	uint64_t length;
};

struct vb_rpc_call {
	enum vb_rpc_call_type type;
	int result;	 /* 0 or a negative errno */
	uint32_t handle; /* the object's; for a QP, that of the asker's ibv_qp */
	union {
		struct {
			uint64_t context;
			enum vb_shared_kind kind;
			struct vb_description description;
		} object;
		struct {
			uint32_t qpn, domain;
			uint32_t events; /* 1 << enum ibv_event_type */
			int mask;
			struct ibv_qp_attr attr;
		} qp;
	};
};

/* Returns the question's result, or vb_ipc_ask's error. */
static inline int vb_ask(struct vb_device *device, vb_process_id process, struct vb_rpc_call *call)
{
	int err = vb_ipc_ask(device->nic.ipc, process, call, sizeof(*call));

	return err ? err : call->result;
}

/* Each returns the result. */
int vb_sharing_answer(struct vb_rpc_call *call);
int vb_xrc_target_answer(struct vb_device *device, vb_process_id asker, struct vb_rpc_call *call);
