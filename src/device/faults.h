/* Faults that the hub's fabric asks of this process's device. */
#pragma once

#include "device/device.h"

/* Under the device's lock, as it opens. */
int vb_faults_open(struct vb_device *device);

/* Under the device's lock, when the doorbell has rung: applies new device faults. */
void vb_faults_process_events(struct vb_device *device);

/* If `device->nic.inherited`, it does nothing. */
void vb_faults_close(struct vb_device *device);

/*
 * Counts a call of a verb such as "ibv_reg_mr", from any thread and with no lock. Returns 0, or
 * the negative errno with which it must fail. Called only while `device->faults` is set.
 */
int vb_faults_call(struct vb_device *device, const char *verb);
