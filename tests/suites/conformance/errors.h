#pragma once

#include "harness/suite.h"

/*
 * Posts a request from `here` that `there` must refuse with `status`, and checks that both QPs
 * then fail and flush.
 */
void expect_refusal(struct work work, enum ibv_wc_status status);

/* The same request, aimed at another key and address. */
struct work aimed(struct work work, uint32_t rkey, uint64_t address);
