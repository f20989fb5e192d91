/* What a fuzz target defines: see cmake/Fuzz.cmake. It aborts on a fault, and returns 0. */
#pragma once

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
