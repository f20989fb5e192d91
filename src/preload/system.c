/*
 * Functions that take no verbs object, passed on to the system's libibverbs. A program that opens
 * that library by name gets ours, and looks for these in it too.
 */
#include "preload/next.h"
#include "verbs/exports.h"

static void *find(void *_Atomic *found, const char *name)
{
	void *function = vb_next_lookup(found, name), *library;

	if (function)
		return function;
	library = VB_NEXT(dlopen)("libibverbs.so.1", RTLD_LAZY);
	function = library ? dlsym(library, name) : NULL;
	vb_store(found, function);
	return function;
}

/* `otherwise` is the result on a machine that has no libibverbs at all. */
#define PASS_ON(type, name, parameters, arguments, otherwise)                                      \
	VB_EXPORT_NEW(type, name, parameters)                                                      \
	{                                                                                          \
		static void *_Atomic cache;                                                        \
		__typeof__(&vb_export_##name) next = (__typeof__(next))find(&cache, #name);        \
                                                                                                   \
		return __extension__(next ? next arguments : (otherwise));                         \
	}
#define PASS_ON_NAME(name) PASS_ON(const char *, name, (int value), (value), "unknown")
#define PASS_ON_NUMBER(name) PASS_ON(int, name, (int value), (value), -1)
#define PASS_ON_COPY(name) PASS_ON(void, name, (void *to, void *from), (to, from), (void)0)

PASS_ON_NAME(ibv_wc_status_str)
PASS_ON_NAME(ibv_event_type_str)
PASS_ON_NAME(ibv_node_type_str)
PASS_ON_NAME(ibv_port_state_str)
PASS_ON_NUMBER(ibv_rate_to_mult)
PASS_ON_NUMBER(ibv_rate_to_mbps)
PASS_ON_NUMBER(mult_to_ibv_rate)
PASS_ON_NUMBER(mbps_to_ibv_rate)
PASS_ON_COPY(ibv_copy_ah_attr_from_kern)
PASS_ON_COPY(ibv_copy_qp_attr_from_kern)
PASS_ON_COPY(ibv_copy_path_rec_from_kern)
PASS_ON_COPY(ibv_copy_path_rec_to_kern)
PASS_ON(const char *, ibv_get_sysfs_path, (void), (), "/sys")
PASS_ON(int, ibv_read_sysfs_file, (const char *dir, const char *file, char *text, size_t size),
	(dir, file, text, size), -1)
