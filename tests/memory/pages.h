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

/* `there` READs from each part of a range, often enough to make it hot. */
void heat(const struct ibv_mr *mr, const void *addr, size_t length);
/* Heats a range until all of it has moved. */
void move(const struct ibv_mr *mr, const void *addr, size_t length);
struct ibv_mr *register_and_move(void *addr, size_t length);
/* Whether `verbena stat` gives a reason with these words, and heating the region until it does. */
bool has_reason(const struct ibv_mr *mr, const char *words);
void expect_reason(const struct ibv_mr *mr, const char *words);
/* Heats a range until WRITEs to it go by the mapped way. */
void await_mapped(const struct ibv_mr *mr, uint8_t *addr, uint32_t length);
bool goes_mapped(const struct ibv_mr *mr, uint8_t *addr, uint32_t length);

#define await(condition)                                                                           \
	for (int64_t deadline_ = now_ms() + PATIENCE_MS; !(condition); usleep(1000))               \
	require(now_ms() < deadline_)

uint64_t read_counter(const char *name);
/* A field of /proc/PID/status, such as "VmRSS:". */
long status_field(pid_t pid, const char *label);
/* A file of that many bytes, painted. */
int painted_file(size_t length, unsigned seed, int flags);
void expect_child_succeeded(pid_t child);

/* Whether the mapping at `addr` has a flag of /proc/self/smaps, such as " dd". */
bool has_flag(const void *addr, const char *flag);
/* How many mappings of a process have this in their name. */
int count_mappings_of(pid_t pid, const char *name);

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

/* Forks. The child must find that pattern, and what it and `there` write must stay apart. */
void expect_fork_copies(const struct ibv_mr *mr, uint8_t *bytes, uint32_t length, unsigned seed);

/* Calls a function on a stack that is the first half MiB of `pool`. */
void run_on_stack(void (*run)(void), uint8_t *pool);

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif
