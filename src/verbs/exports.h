/*
 * Declares what we export in libibverbs's place. Its header turns some names into macros, and may
 * be older than the library that a program was built against.
 */
#pragma once

#include "verbs/objects.h"

#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* For a function that the header may lack: declares it, and starts its definition. */
#define VB_EXPORT_NEW(type, name, parameters)                                                      \
	VB_EXPORT type vb_export_##name parameters __asm__(#name);                                 \
	VB_EXPORT type vb_export_##name parameters
