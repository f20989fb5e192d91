/* In these cases this process, `here`, owns the memory, and `there` writes to it. */
#pragma once

#include "harness/suite.h"

#include <sys/mman.h>

#define PAGE ((size_t)getpagesize())
#define MIB ((size_t)1 << 20)

/* Private anonymous memory between two guard pages, so that it is a mapping of its own. */
uint8_t *map_pages(size_t length);
void unmap_pages(uint8_t *pages, size_t length);

struct ibv_mr *register_pages(void *addr, size_t length);

/* What /proc/self/maps says of the page at `addr`. */
bool is_moved(const void *addr);
bool is_anonymous(const void *addr);
int count_mappings(void);

void paint(uint8_t *bytes, size_t length, unsigned seed);
bool is_painted(const uint8_t *bytes, size_t length, unsigned seed);

/* A WRITE from the start of `there`'s buffer. */
struct work write_to(const struct ibv_mr *mr, const void *addr, uint32_t length);

/* `there` writes a pattern, which must arrive. */
void expect_writable(const struct ibv_mr *mr, uint8_t *addr, uint32_t length);

/* While it runs, the program has a second thread, which calls `work` over and over. */
void start_thread(void (*work)(void *), void *argument);
void stop_thread(void);
