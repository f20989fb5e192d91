/*
 * The fabric's faults of disks, as one target meets them. The target knows only its hook, and this
 * is what stands behind it. `lock` guards the fabric and the records against the I/O threads.
 */
#pragma once

#include "hub/protocol/faults.h"
#include "nvme/target/subsystem.h"
#include "util/loop.h"

/* When a timed fault last struck this target. */
struct vb_disk_fault_record {
	uint32_t id;
	vb_time struck_at; /* on the fabric's clock, plus one */
};

struct vb_disk_faults {
	struct vb_nvme_target *target;
	const struct vb_config *config;
	vb_time opened_at;
	bool allows_power_cuts;
	vb_time power_cut_at; /* the last; 0 for none */
	bool failed;	      /* a power cut could not be carried out */
	struct vb_timer timer;
	struct vb_watch bell; /* an eventfd, by which an I/O thread asks for what is pending */

	pthread_mutex_t lock;
	struct vb_fabric_file file;
	struct vb_fabric fabric;
	bool reset_pending, power_cut_pending; /* no command runs meanwhile */
	struct vb_disk_fault_record records[VB_FAULT_TALLIES];
};

/*
 * With the lock of the target's loop, before it runs. Power cuts are also allowed if the target's
 * fault file has one. Returns 0, or a negative errno after a message; either way, close it.
 */
int vb_disk_faults_open(struct vb_disk_faults *faults, struct vb_nvme_target *target,
			const struct vb_config *config, bool allow_power_cuts);
void vb_disk_faults_close(struct vb_disk_faults *faults);

/* On the loop: asks the hub for its fabric, and carries out what is due. */
void vb_disk_faults_refresh(struct vb_disk_faults *faults);
