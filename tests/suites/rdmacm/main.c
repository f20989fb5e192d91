/*
 * The connection manager as a program sees it through librdmacm: test_rdmacm ADDRESS [PATTERN]
 *
 * It knows nothing of Verbena's insides, and also runs on Linux's rxe, which vouches for what it
 * expects.
 */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>

const char *device_address;

#define RUN(suite) _cmocka_run_group_tests(#suite, (suite).tests, (suite).count, NULL, NULL)

int main(int argc, char **argv)
{
	if (argc < 2) {
		fprintf(stderr, "usage: test_rdmacm ADDRESS [PATTERN]\n");
		return 2;
	}
	device_address = argv[1];
	if (argc > 3 && strcmp(argv[2], "--client") == 0)
		return run_as_client((uint16_t)strtoul(argv[3], NULL, 10));
	if (argc > 2)
		cmocka_set_test_filter(argv[2]);
	return RUN(addresses) + RUN(channels) + RUN(connections) + RUN(datagrams) +
		       RUN(processes) !=
	       0;
}
