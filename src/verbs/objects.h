/*
 * What programs hold pointers to. Each starts with libibverbs's structure, and has a vb_object.
 *
 * Internal functions return negative errnos; only the exported ones follow libibverbs's
 * conventions.
 */
#pragma once

#include "core/sq.h"
#include "device/faults.h"
#include "device/process.h"
#include "ipc/ipc.h"
#include "verbs/check/check.h"

#include <errno.h>

struct vb_context {
	struct verbs_context verbs; /* ends with the ibv_context that programs see */
	struct vb_device *device;
	struct vb_list link;
	struct vb_list objects; /* oldest first */
	struct vb_list events;
	uint64_t identity;	      /* the inode of cmd_fd, which imported contexts share */
	struct vb_context_file *file; /* see context_file.h */
};

struct vb_sharing;

/* For those who walk a context's list. */
enum vb_object_type {
	VB_OBJECT_OTHER,
	VB_OBJECT_CQ,
	VB_OBJECT_SRQ,
	VB_OBJECT_QP,
};

struct vb_object {
	struct vb_list link;
	struct vb_context *context;
	struct vb_device *device; /* the context's may change in a forked child; this one stays */
	/* Unique on the host; 0 once the object has been ended by another record. */
	uint32_t handle;
	uint32_t events_taken; /* asynchronous ones, by the program */
	/* Under the device's lock: releases what it holds, or says why it cannot go yet. */
	int (*destroy)(struct vb_object *object);
	void *memory;			  /* to free afterwards */
	const struct vb_sharing *sharing; /* NULL if it cannot be imported */
	struct vb_check_record *check;	  /* NULL unless the checker follows it */
	enum vb_object_type type;
	bool imported;
	bool shared; /* destroying it concerns other records too */
};

struct vb_verbs_pd {
	struct ibv_pd ibv;
	struct vb_object object;
	struct vb_pd *pd; /* `own`, unless it is a parent domain */
	struct vb_pd own;
	struct vb_verbs_td *td; /* of a parent domain */
	uint32_t users;		/* that are not the core's */
};

struct vb_verbs_channel {
	struct ibv_comp_channel ibv;
	struct vb_object object;
	struct vb_ipc_channel ipc;
	pthread_mutex_t lock; /* `cqs` */
	struct vb_list cqs;
	_Atomic uint32_t short_waits; /* in a row, in ibv_get_cq_event */
	atomic_bool waits_elsewhere;  /* it has been seen with O_NONBLOCK, as event loops set it */
};

struct vb_verbs_cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
		char room_for_newer_headers[sizeof(struct ibv_cq_ex) + 64];
	};
	struct vb_object object;
	struct vb_cq cq;
	struct vb_list on_channel;
	uint32_t completion_events_taken;
	struct vb_verbs_pd *parent;

	struct vb_spin poll_lock; /* from start_poll to end_poll */
	struct ibv_wc current;
	vb_time stamp;
};

struct vb_verbs_xrcd {
	struct ibv_xrcd ibv;
	struct vb_object object;
	uint32_t users;
	uint32_t domain; /* the same for every handle on the same file */
};

struct vb_verbs_srq {
	struct ibv_srq ibv;
	struct vb_object object;
	struct vb_srq srq;
	struct vb_verbs_xrcd *xrcd;
	struct vb_qp xrc; /* gives an XRC SRQ its number and its CQ */
};

struct vb_verbs_qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
		char room_for_newer_headers[sizeof(struct ibv_qp_ex) + 64];
	};
	struct vb_object object;
	struct vb_qp qp;

	/* Between ibv_wr_start and ibv_wr_complete. */
	struct vb_wqe *wqe;
	uint32_t pending;
	int wr_error;

	uint32_t wr_operations; /* as vb_sq.operations; 0 if the QP is not extended */

	/* Set for a receiving XRC QP, whose `qp` is unused: see xrc_target.h. */
	struct vb_verbs_xrcd *xrcd;
	vb_process_id owner; /* 0 once it is known to have gone */
};

static inline struct vb_context *vb_context_of(const struct ibv_context *context)
{
	return vb_container_of(context, struct vb_context, verbs.context);
}

#define VB_DOWNCAST(name)                                                                          \
	static inline struct vb_verbs_##name *vb_##name##_of(const void *ibv)                      \
	{                                                                                          \
		return (struct vb_verbs_##name *)ibv;                                              \
	}
VB_DOWNCAST(pd)
VB_DOWNCAST(channel)
VB_DOWNCAST(cq)
VB_DOWNCAST(xrcd)
VB_DOWNCAST(srq)
VB_DOWNCAST(qp)

/* Whether an argument is a live object of this device; the kernel knows one by its handle. */
#define VB_IS_VALID(wrapper, on_device)                                                            \
	((wrapper) && (wrapper)->ibv.handle == (wrapper)->object.handle &&                         \
	 (wrapper)->object.device == (on_device))

/* The kernel keeps handles by context, so a verb takes all its objects from one, or its imports. */
static inline bool vb_object_is_of(const struct vb_object *object, const struct vb_context *context)
{
	return object->device == context->device && object->context->identity == context->identity;
}

#define VB_IS_VALID_IN(wrapper, ibv_context)                                                       \
	(VB_IS_VALID(wrapper, vb_context_of(ibv_context)->device) &&                               \
	 vb_object_is_of(&(wrapper)->object, vb_context_of(ibv_context)))

/* 0, or the error that a verb must return because of a fork or an injected fault. */
static inline int vb_verb_check(struct vb_device *device, const char *verb)
{
	if (vb_unlikely(device->nic.inherited))
		return -EIO;
	return vb_unlikely(device->faults) && !vb_check_inside ? vb_faults_call(device, verb) : 0;
}

/* Takes the device's lock for a verb that needs a working device, unless it returns an error. */
int vb_verb_lock(struct vb_device *device, const char *verb);

static inline void vb_verb_unlock(struct vb_device *device)
{
	vb_loop_unlock(device->nic.loop);
}

/* The same for a verb that takes a context. In a forked child, this opens the child's device. */
int vb_context_lock(struct ibv_context *context, const char *verb);

/*
 * Allocates `size` zeroed bytes and takes the device's lock, or sets errno and returns NULL.
 * vb_object_finish follows.
 */
void *vb_object_begin(struct ibv_context *context, const char *verb, size_t size);

/* Drops the lock. Returns `memory`; or, if `err` is set, frees it, sets errno and returns NULL. */
void *vb_object_finish(struct ibv_context *context, void *memory, int err);

/* Under the lock: makes it the context's. Returns its handle. */
uint32_t vb_object_add(struct vb_object *object, struct ibv_context *context, void *memory,
		       int (*destroy)(struct vb_object *));

/* Under the lock: destroys this record alone, if it can go. The caller frees `memory`. */
int vb_object_drop(struct vb_object *object);

/* All of a destroying verb but freeing `memory`. `handle` is what the program's structure says. */
int vb_object_release(struct vb_object *object, const char *verb, uint32_t handle);

/* The same, with the freeing. Returns a positive errno. */
int vb_object_destroy(struct vb_object *object, const char *verb, uint32_t handle);

/* Takes the lock itself. Drops a record that is not the object's own, or that has been ended. */
void vb_object_unimport(struct vb_object *object);

/* Under the lock: destroys all that a context still has, as the kernel does when it closes. */
void vb_objects_destroy_all(struct vb_context *context);

/* Every context of every device, under their lock. */
struct vb_list *vb_contexts(void);

static inline void *vb_null_with_errno(int err)
{
	errno = -err;
	return NULL;
}

/* For verbs that return a positive errno. Many callers read `errno` instead, so both are set. */
static inline int vb_positive_errno(int err)
{
	if (vb_unlikely(err))
		errno = -err;
	return -err;
}

/* events.c */
void vb_events_announce(struct vb_device *device, const struct vb_event *event);
/* Blocks until `*acknowledged` has caught up, as libibverbs's destroying verbs do. */
void vb_events_await_acks(pthread_mutex_t *mutex, pthread_cond_t *cond,
			  const uint32_t *acknowledged, uint32_t taken);

/* event_queue.c. Under the lock: queues one for the program. `object` may be NULL. */
void vb_events_enqueue(struct vb_context *context, struct vb_object *object,
		       struct ibv_async_event event);
/* Takes the lock itself. False if there is none. */
bool vb_events_dequeue(struct vb_context *context, struct ibv_async_event *event);
/* Under the lock: drops events not yet taken that concern `object`, or all if it is NULL. */
void vb_events_forget(struct vb_context *context, const struct vb_object *object);
/* Takes one from an eventfd without blocking, whatever mode the program has put it in. */
void vb_eventfd_take(int fd);

/* channel.c, under the lock. */
void vb_channel_add_cq(struct vb_verbs_channel *channel, struct vb_verbs_cq *cq);
void vb_channel_remove_cq(struct vb_verbs_channel *channel, struct vb_verbs_cq *cq);
/* Without it: the calling thread is about to sleep until a completion comes. */
void vb_stop_assisting(struct vb_device *device);

/* memory.c. `dm_users` is NULL unless the region lies in device memory. */
struct ibv_mr *vb_register_region(struct ibv_pd *pd, const struct vb_region *region,
				  uint32_t *dm_users);

/* Each file fills in its part of a new context's tables. */
void vb_query_fill_ops(struct verbs_context *verbs);
void vb_domain_fill_ops(struct verbs_context *verbs);
void vb_memory_fill_ops(struct verbs_context *verbs);
void vb_device_memory_fill_ops(struct verbs_context *verbs);
void vb_cq_fill_ops(struct verbs_context *verbs);
void vb_srq_fill_ops(struct verbs_context *verbs);
void vb_qp_fill_ops(struct verbs_context *verbs);
void vb_post_fill_ops(struct verbs_context *verbs);
void vb_wr_fill_ops(struct ibv_qp_ex *ex);

#define VB_MAX_DEVICE_MEMORY (UINT64_C(64) << 20)
