/* What Verbena promises beyond the verbs: survival, small costs, and no work when idle. */
#include "harness/suite.h"

extern const struct test_case kill_cases[], hub_cases[], cost_cases[], mapped_cases[],
	speed_cases[];

const struct topic topics[] = {
	{ "kills", kill_cases },  { "costs", cost_cases }, { "mapped", mapped_cases },
	{ "speed", speed_cases }, { "hub", hub_cases },	   { 0 },
};
