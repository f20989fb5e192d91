/* For suites of cases that use a device from several processes, through public calls only. */
#pragma once

#include "end.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* How long to wait for what must come, and to watch for what must not. */
#define PATIENCE_MS 20000
#define QUIET_MS 15

/* Unlike cmocka's own, these are known by the static analyser to end the test. */
#define require(condition)                                                                         \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fail_msg("%s does not hold (errno: %s)", #condition, strerror(errno));     \
			abort();                                                                   \
		}                                                                                  \
	} while (0)
#define assert_ok(call) assert_int_equal(call, 0)
/* For calls that return NULL and set errno. */
#define assert_refused(call, err)                                                                  \
	do {                                                                                       \
		errno = 0;                                                                         \
		assert_null(call);                                                                 \
		assert_int_equal(errno, err);                                                      \
	} while (0)

enum traits {
	/* A case runs once for each type that it names and the device has; by default on RC. */
	ON_RC = 1 << 0,
	ON_UC = 1 << 1,
	ON_UD = 1 << 2,
	CONNECTED = ON_RC | ON_UC,
	EVERY_TYPE = ON_RC | ON_UC | ON_UD,
	/* It runs again with spec.extended. */
	BOTH_APIS = 1 << 3,
	/* It is only for these kinds of device; by default for all. */
	ROCE = 1 << 4,
	IB = 1 << 5,
	IWARP = 1 << 6,
	IBTA = ROCE | IB,
	/* It is only for runs with that option. */
	PASSIVE_TARGET = 1 << 7,
	COUNTED = 1 << 8,
};

struct test_case {
	const char *name;
	void (*run)(void);
	unsigned traits;
};

#define CASE(function, traits)                                                                     \
	{                                                                                          \
#function, function, traits                                                        \
	}

struct topic {
	const char *name;
	const struct test_case *cases; /* ending with an empty one */
};

/* Each suite defines this, ending with an empty topic. */
extern const struct topic topics[];

extern enum traits device_kind;
extern struct ibv_device_attr limits;
extern struct ibv_port_attr port;
/* The hardware counter that traffic must raise. */
extern const char *traffic_counter;

/* Where a received message starts in its buffer. */
static inline uint32_t headroom(void)
{
	return spec.type == IBV_QPT_UD ? GRH_BYTES : 0;
}

int64_t now_ms(void);
int gid_index(void);
/* Waits until the descriptor is readable. */
bool is_readable(int fd, int milliseconds);
