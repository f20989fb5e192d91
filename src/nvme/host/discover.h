/* What a host asks of discovery as it connects. */
#pragma once

#include "nvme/names.h"

#include <verbena/nvme.h>

struct vb_nvme_addresses {
	struct vb_nvme_endpoint endpoints[VB_NVME_MAX_PATHS];
	unsigned count;
};

/* These two report their errors. */
int vb_nvme_addresses_parse(struct vb_nvme_addresses *addresses,
			    const struct vb_nvme_options *options);

/* Finds the one subsystem at the first of the addresses that answers. */
int vb_nvme_find_subsystem(const struct vb_nvme_options *options,
			   const struct vb_nvme_addresses *addresses, char nqn[NVME_NQN_LENGTH]);

/* Adds what other addresses discovery lists for the subsystem, or for any if `nqn` is NULL. */
void vb_nvme_find_paths(const struct vb_nvme_options *options, struct vb_nvme_addresses *addresses,
			const char *nqn);
