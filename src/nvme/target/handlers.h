/* The commands that the target knows, and what their implementations share. */
#pragma once

#include "nvme/target/request.h"

#define VB_NVME_OPCODES 256

typedef enum vb_nvme_next vb_nvme_step(struct vb_nvme_request *request);

struct vb_nvme_handler {
	vb_nvme_step *execute;
	/* Checks fields and sets `length`, before any data moves. False after a refusal. */
	bool (*prepare)(struct vb_nvme_request *request);
	uint32_t length;  /* of the data, if there is no `prepare` */
	uint32_t effects; /* enum nvme_cmd_effects, beyond being supported */
	bool for_discovery;
};

/* NULL for an opcode that is not supported. */
const struct vb_nvme_handler *vb_nvme_admin_handler(uint8_t opcode, bool is_discovery);
const struct vb_nvme_handler *vb_nvme_io_handler(uint8_t opcode);
const struct vb_nvme_handler *vb_nvme_fabrics_handler(uint8_t fctype, uint16_t qid);

vb_nvme_step vb_nvme_identify, vb_nvme_get_features, vb_nvme_set_features;
/* `admin` has an entry for each opcode, which the Commands Supported and Effects page lists. */
enum vb_nvme_next vb_nvme_get_log(struct vb_nvme_request *request,
				  const struct vb_nvme_handler admin[VB_NVME_OPCODES]);
bool vb_nvme_get_log_prepare(struct vb_nvme_request *request);
bool vb_nvme_features_prepare(struct vb_nvme_request *request);

/* Back to the defaults, but for the keep-alive timeout, which belongs to the connection. */
void vb_nvme_features_reset(struct vb_nvme_controller *controller);
void vb_nvme_set_keep_alive(struct vb_nvme_controller *controller, uint32_t timeout_ms);

/* Syncs every disk, and responds. */
vb_nvme_step vb_nvme_sync_all;

#define VB_NVME_FIELD(field) offsetof(struct vb_nvme_command, field)
#define VB_NVME_NO_FIELD 0xffff

/* Fails a request for good: sending it again would not help. */
static inline enum vb_nvme_next vb_nvme_fail(struct vb_nvme_request *request, uint16_t status,
					     size_t field)
{
	request->status = status | NVME_SC_DNR;
	request->error_offset = (uint16_t)field;
	return VB_NVME_RESPOND;
}

/* The same, for checks. Returns false. */
static inline bool vb_nvme_refuse(struct vb_nvme_request *request, uint16_t status, size_t field)
{
	vb_nvme_fail(request, status, field);
	return false;
}
