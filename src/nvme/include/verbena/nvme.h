/*
 * An NVMe over RDMA host, for any device that libibverbs and librdmacm can drive.
 *
 * It starts no thread: all its work, keep-alive and reconnection included, happens inside its
 * calls. One thread at a time may use a host, except for vb_nvme_wake.
 *
 * A host has up to eight paths to its subsystem. It uses the best by their ANA states, and when
 * that fails it goes on by another, with no error. A write that it sends again, or gives up, cannot
 * land later from where it was first sent.
 *
 * Functions that fail return a negative errno, after
 * one line on stderr that names the cause (VERBENA_LOG=off silences it).
 *
 * Build with `pkg-config --cflags --libs verbena-nvme`.
 */
#ifndef VERBENA_NVME_H
#define VERBENA_NVME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* Given one address, use that path alone, and not also those that discovery lists there. */
#define VB_NVME_NO_DISCOVERED_PATHS 1u

/* Zero or NULL chooses the default, which only `address` lacks. */
struct vb_nvme_options {
	/* HOST, HOST:PORT or [IPV6]:PORT, or several with commas; the port defaults to 4420 */
	const char *address;
	const char *nqn;      /* default: the only subsystem that discovery finds there */
	const char *host_nqn; /* default: /etc/nvme/hostnqn, or else one derived from the machine */
	size_t buffer_size;   /* of vb_nvme_buffer; default 1 MiB */
	uint32_t depth;	      /* commands at the target at once; default 32 */
	uint32_t keep_alive_ms; /* silence that ends a connection; default 10 s */
	int32_t reconnect_ms; /* how long to try for a new one; default 60 s, negative for never */
	uint32_t io_timeout_ms; /* after which a command is sent again, 4 times; default 30 s */
	uint32_t flags;
	uint32_t reserved[7]; /* zero */
};

/* An entry of a discovery log. */
struct vb_nvme_subsystem_entry {
	char nqn[257];
	char address[257];
	char port[33];
	const char *transport; /* "rdma", "tcp", "fc", "loop" or "other" */
	const char *provider;  /* "roce-v2", "roce", "ib", "iwarp" or "unspecified" */
	bool is_discovery;     /* it leads to a discovery service, and not to storage */
};

struct vb_nvme_namespace {
	uint32_t id;
	uint32_t block_size;
	uint64_t blocks;
	uint8_t uuid[16];  /* zeroes if it has none */
	uint8_t nguid[16]; /* likewise */
	bool read_only;
};

struct vb_nvme_info {
	char nqn[257], host_nqn[257];
	char model[41], serial[21], firmware[9];
	uint32_t version; /* of NVMe: major << 16 | minor << 8 | tertiary */
	uint16_t controller_id;
	uint32_t depth;	       /* what was asked for, or less if the target allows less */
	uint32_t max_transfer; /* bytes in one read or write */
	uint32_t capsule_data; /* writes up to this size travel with their command */
	uint32_t namespace_count;
	const struct vb_nvme_namespace *namespaces;
	uint64_t reconnects; /* paths that were lost and have come back */
	uint64_t failovers;  /* times that I/O has moved to another path */
	uint32_t path_count;
};

/* One path, as one namespace sees it. Its strings last as long as the host. */
struct vb_nvme_path_info {
	const char *address;
	/* "down", "optimized", "non-optimized", "inaccessible", "persistent-loss" or "change" */
	const char *state;
	uint16_t controller_id; /* 0 while it is down */
	bool in_use;
};

enum vb_nvme_op {
	VB_NVME_READ,
	VB_NVME_WRITE,
	VB_NVME_WRITE_FUA, /* completes once the data is on stable storage */
	VB_NVME_FLUSH,
	VB_NVME_WRITE_ZEROES, /* at most 65,536 blocks */
	VB_NVME_DEALLOCATE,
	VB_NVME_WRITE_ZEROES_SPARSE, /* as VB_NVME_WRITE_ZEROES, but the blocks may be deallocated
				      */
};

/* The library owns it, and its data, from vb_nvme_submit until vb_nvme_wait returns it. */
struct vb_nvme_io {
	enum vb_nvme_op op;
	uint32_t nsid;
	uint64_t lba;
	uint32_t blocks;
	uint16_t status;	 /* 0, or NVMe's status code type << 8 | status code */
	void *data;		 /* for reads and writes: within vb_nvme_buffer */
	void *context;		 /* the caller's */
	struct vb_nvme_io *next; /* the library's */
};

struct vb_nvme_host;

/* Returns the number of entries. The caller frees `*entries` with free(). */
int vb_nvme_discover(const struct vb_nvme_options *options,
		     struct vb_nvme_subsystem_entry **entries);

int vb_nvme_connect(const struct vb_nvme_options *options, struct vb_nvme_host **host);

/* Shuts the controller down, and frees the host and its buffer. Unfinished I/O is abandoned. */
void vb_nvme_disconnect(struct vb_nvme_host *host);

/* These last as long as the host. The namespace is NULL if there is none with that id. */
const struct vb_nvme_info *vb_nvme_get_info(const struct vb_nvme_host *host);
const struct vb_nvme_namespace *vb_nvme_get_namespace(const struct vb_nvme_host *host,
						      uint32_t nsid);

/* Describes a path, counted from 0, as of the last vb_nvme_wait. */
int vb_nvme_get_path(const struct vb_nvme_host *host, uint32_t index, uint32_t nsid,
		     struct vb_nvme_path_info *path);

/* Page-aligned memory for data. The target can read and write all of it, as can a forked child. */
void *vb_nvme_buffer(const struct vb_nvme_host *host);

/* Queues any number of I/Os. They leave at the next vb_nvme_wait, and finish in any order. */
int vb_nvme_submit(struct vb_nvme_host *host, struct vb_nvme_io *io);

/*
 * Puts up to `most` finished I/Os in `done`, and returns their number. That is 0 after
 * `timeout_ms`, a signal or vb_nvme_wake; a negative timeout waits for as long as any I/O is
 * unfinished.
 *
 * After losing its last path it reconnects, whatever the timeout, and sends the unfinished I/Os
 * again. If it cannot, or a namespace is no longer the same (-ESTALE), the host has failed: only
 * vb_nvme_disconnect is left.
 */
int vb_nvme_wait(struct vb_nvme_host *host, struct vb_nvme_io **done, int most, int timeout_ms);

/* Makes the running vb_nvme_wait return, or else the next. For any thread or signal handler. */
void vb_nvme_wake(struct vb_nvme_host *host);

/* Does one I/O while no other is unfinished. Returns its status, or a negative errno. */
int vb_nvme_execute(struct vb_nvme_host *host, struct vb_nvme_io *io);

/* Describes the status of an I/O. */
const char *vb_nvme_status_text(uint16_t status);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
