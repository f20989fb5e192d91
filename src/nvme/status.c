#include "nvme/capsule.h"

#include <verbena/nvme.h>

const char *vb_nvme_status_text(uint16_t status)
{
	static const struct {
		uint16_t status;
		const char *text;
	} known[] = {
		{ NVME_SC_SUCCESS, "success" },
		{ NVME_SC_INVALID_OPCODE, "the command is not supported" },
		{ NVME_SC_INVALID_FIELD, "invalid field in the command" },
		{ NVME_SC_DATA_XFER_ERROR, "data transfer error" },
		{ NVME_SC_INTERNAL, "internal error in the target" },
		{ NVME_SC_ABORT_REQ, "the command was aborted" },
		{ NVME_SC_INVALID_NS, "no such namespace" },
		{ NVME_SC_CMD_SEQ_ERROR, "the command came out of sequence" },
		{ NVME_SC_SGL_INVALID_DATA, "invalid SGL length" },
		{ NVME_SC_SGL_INVALID_TYPE, "invalid SGL type" },
		{ NVME_SC_SGL_INVALID_OFFSET, "invalid SGL offset" },
		{ NVME_SC_NS_WRITE_PROTECTED, "the namespace is read-only" },
		{ NVME_SC_LBA_RANGE, "block out of range" },
		{ NVME_SC_CAP_EXCEEDED, "capacity exceeded: the target's disk is full" },
		{ NVME_SC_NS_NOT_READY, "the namespace is not ready" },
		{ NVME_SC_RESERVATION_CONFLICT, "another host has reserved the namespace" },
		{ VB_NVME_SPECIFIC(NVME_SC_INVALID_LOG_PAGE), "no such log page" },
		{ VB_NVME_SPECIFIC(NVME_SC_READ_ONLY), "the blocks are read-only" },
		{ VB_NVME_MEDIA(NVME_SC_WRITE_FAULT), "write fault" },
		{ VB_NVME_MEDIA(NVME_SC_READ_ERROR), "unrecovered read error" },
		{ VB_NVME_MEDIA(NVME_SC_ACCESS_DENIED), "access denied" },
		{ VB_NVME_PATH(NVME_SC_ANA_INTERNAL_PATH_ERROR), "internal error on the path" },
		{ VB_NVME_PATH(NVME_SC_ANA_PERSISTENT_LOSS), "the path has lost the namespace" },
		{ VB_NVME_PATH(NVME_SC_ANA_INACCESSIBLE), "the namespace is inaccessible" },
		{ VB_NVME_PATH(NVME_SC_ANA_TRANSITION), "the path is changing its state" },
		{ VB_NVME_PATH(NVME_SC_CMD_ABORTED_BY_HOST), "the command timed out" },
	};

	for (size_t i = 0; i < VB_LEN(known); i++) {
		if (known[i].status == (status & VB_NVME_STATUS_MASK))
			return known[i].text;
	}
	return "an uncommon NVMe error";
}
