/* cmocka, and assertions on a rig. */
#pragma once

#include "rig.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static inline struct ibv_wc expect_completion(struct rig *rig, enum ibv_wc_status status)
{
	struct ibv_wc wc = { 0 };

	assert_int_equal(rig_poll(rig, 1, &wc), 1);
	assert_int_equal(wc.status, status);
	return wc;
}

static inline void expect_no_completion(struct rig *rig)
{
	struct ibv_wc wc;

	assert_int_equal(rig_poll(rig, 1, &wc), 0);
}
