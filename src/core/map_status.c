#include "core/map_status.h"

const char *vb_map_status_text(enum vb_map_status map_status)
{
	static const char *const texts[] = {
		[VB_MAP_NO_NEED] = "no peer on this host may touch it",
		[VB_MAP_SWITCHED_OFF] = "zero copy is switched off",
		[VB_MAP_ON_DEMAND] =
			"it is paged on demand; register it without IBV_ACCESS_ON_DEMAND",
		[VB_MAP_MAPPED] = "its hot pages are mapped into peers",
		[VB_MAP_COLD] = "it has had too little traffic to repay a move",
		[VB_MAP_UNTOUCHED] = "nothing has been written to it, and a move would take memory",
		[VB_MAP_BUSY] = "a thread was waiting for a disk or changing mappings; the move "
				"will be tried again",
		[VB_MAP_NOT_ANONYMOUS] = "it is read-only, executable or a private mapping of a "
					 "file or of huge pages; use anonymous memory or a memfd",
		[VB_MAP_NO_FILE] = "it is shared, but not through a memory file that can be "
				   "opened; use a memfd and keep its descriptor",
		[VB_MAP_STACK] = "it is on the main thread's stack; allocate it",
		[VB_MAP_ADVISED] =
			"it is wiped on fork, sealed, guarded or watched by userfaultfd; use a "
			"memfd, or for libfabric FI_MR_CACHE_MONITOR=memhooks",
		[VB_MAP_THREADS] = "the program's threads cannot be stopped, because of a debugger "
				   "or a ban on ptrace; see 'verbena doctor', or use a memfd",
		[VB_MAP_PINNED] = "the program uses io_uring or Linux AIO, or has pinned pages; "
				  "use a memfd or ibv_alloc_buf",
		[VB_MAP_FILE_LIMIT] = "the file size is limited; set 'ulimit -f unlimited'",
		[VB_MAP_TOO_LARGE] = "the process has moved as much memory as it may; use a memfd "
				     "or ibv_alloc_buf",
		[VB_MAP_TOO_MANY] = "too many separate pieces are mapped already; register fewer, "
				    "larger regions",
		[VB_MAP_REFUSED] = "the system refused a step of the move; see 'verbena doctor'",
		[VB_MAP_UNMAPPED] = "the program has unmapped some of it; register the new memory",
		[VB_MAP_VALGRIND] = "the program runs under Valgrind; use a memfd",
	};

	return (size_t)map_status < VB_LEN(texts) ? texts[map_status] : "unknown";
}
