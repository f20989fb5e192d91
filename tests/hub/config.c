/* VERBENA_* variables. */
#include "hub/protocol/config.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

static struct vb_config config;

static int load_with(const char *name, const char *value)
{
	setenv(name, value, 1);
	return vb_config_load(&config);
}

static int clear(void **state VB_UNUSED)
{
	clearenv();
	setenv("VERBENA_LOG", "off", 1);
	return setenv("VERBENA_DIR", "/never/made", 1);
}

static void defaults_are_a_private_roce_device(void **state VB_UNUSED)
{
	assert_int_equal(load_with("VERBENA_NETDEV", ""), 0);
	assert_int_equal(config.kind, VB_KIND_ROCE);
	assert_string_equal(vb_addr_format(&config.address).text, "127.0.0.1");
	assert_string_equal(config.netdev, "");
	assert_true(config.zero_copy && config.mpa_crc && config.mpa_peer_to_peer);
	assert_false(config.wire || config.strict_recovery || config.ack_timeout);
}

static void words_are_read_in_any_case(void **state VB_UNUSED)
{
	setenv("VERBENA_ZERO_COPY", "OFF", 1);
	setenv("VERBENA_RECOVERY", "Strict", 1);
	setenv("VERBENA_WIRE", "True", 1);
	setenv("VERBENA_MPA", "1", 1);
	setenv("VERBENA_MPA_CRC", "off", 1);
	assert_int_equal(load_with("VERBENA_DEVICE", "iWARP"), 0);
	assert_int_equal(config.kind, VB_KIND_IWARP);
	assert_int_equal(config.mpa_revision, 1);
	assert_true(config.wire && config.strict_recovery);
	assert_false(config.zero_copy || config.mpa_crc || config.mpa_peer_to_peer);
}

static void lists_give_several_devices(void **state VB_UNUSED)
{
	setenv("VERBENA_NAME", " mlx5_0\r", 1);
	assert_int_equal(load_with("VERBENA_ADDRESS", "127.0.0.2, 127.0.0.3 "), 0);
	assert_int_equal(config.device_count, 2);
	assert_string_equal(vb_config_name(&config), "mlx5_0");
	vb_config_select(&config, 1);
	assert_string_equal(vb_config_name(&config), "verbena1");
	assert_string_equal(vb_addr_format(&config.address).text, "127.0.0.3");
	assert_int_equal(vb_config_host(&config).bytes[15], 2);
	assert_int_equal(load_with("VERBENA_DEVICES", "3"), -EINVAL);

	assert_int_equal(load_with("VERBENA_ADDRESS", "127.0.0.2"), 0);
	assert_string_equal(vb_addr_format(&config.devices[2].address).text, "127.2.0.2");
}

static void ack_timeouts_go_to_the_nearest_that_a_qp_has(void **state VB_UNUSED)
{
	static const struct {
		const char *text;
		uint8_t exponent;
	} cases[] = { { "8us", 1 },    { "1ms", 8 },	{ "67 ms", 14 }, { "262ms", 16 },
		      { "537ms", 17 }, { "2.1 s", 19 }, { "8800s", 31 } };

	for (size_t i = 0; i < VB_LEN(cases); i++) {
		assert_int_equal(load_with("VERBENA_ACK_TIMEOUT", cases[i].text), 0);
		assert_int_equal(config.ack_timeout, cases[i].exponent);
	}
}

static void bad_values_are_refused(void **state)
{
	static const char *const cases[][2] = {
		{ "VERBENA_DEVICE", "mlx5" },
		{ "VERBENA_WIRE", "2" },
		{ "VERBENA_ZERO_COPY", "yes" },
		{ "VERBENA_RECOVERY", "fast" },
		{ "VERBENA_MPA", "3" },
		{ "VERBENA_ACK_TIMEOUT", "14" },
		{ "VERBENA_ACK_TIMEOUT", "0" },
		{ "VERBENA_ACK_TIMEOUT", "-1s" },
		{ "VERBENA_ACK_TIMEOUT", "99999s" },
		{ "VERBENA_ADDRESS", "localhost" },
		{ "VERBENA_ADDRESS", "0.0.0.0" },
		{ "VERBENA_ADDRESS", "224.0.0.1" },
		{ "VERBENA_ADDRESS", "::" },
		{ "VERBENA_ADDRESS", "2001:db8::77" },
		{ "VERBENA_ADDRESS", "127.0.0.1,127.0.0.1" },
		{ "VERBENA_ADDRESS", "127.0.0.1," },
		{ "VERBENA_DEVICES", "0" },
		{ "VERBENA_DEVICES", "17" },
		{ "VERBENA_DEVICES", "2x" },
		{ "VERBENA_DEVICES", "99999999999999999999" },
		{ "VERBENA_NAME", "../up" },
		{ "VERBENA_NAME", "a b" },
		{ "VERBENA_NAME", "twin,twin" },
		{ "VERBENA_NAME", "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q" },
		{ "VERBENA_NETDEV", "lo,nosuch0" },
		{ "VERBENA_NETDEV", "nosuch0" },
		{ "VERBENA_NETDEV", "far-too-long-for-an-interface" },
	};

	for (size_t i = 0; i < VB_LEN(cases); i++) {
		clear(state);
		if (load_with(cases[i][0], cases[i][1]) != -EINVAL)
			fail_msg("%s=%s was accepted", cases[i][0], cases[i][1]);
	}
}

static void files_are_made_absolute_and_imply_the_wire(void **state VB_UNUSED)
{
	assert_int_equal(chdir("/"), 0);
	assert_int_equal(load_with("VERBENA_CAPTURE", "out.pcap"), 0);
	assert_string_equal(config.capture, "/out.pcap");
	assert_true(config.wire);

	unsetenv("VERBENA_CAPTURE");
	assert_int_equal(chdir("/proc"), 0);
	assert_int_equal(load_with("VERBENA_FAULTS", "cut.yaml"), 0);
	assert_string_equal(config.faults, "/proc/cut.yaml");
	assert_true(config.wire);
}

static void infiniband_has_device_faults_but_no_wire(void **state VB_UNUSED)
{
	setenv("VERBENA_DEVICE", "ib", 1);
	assert_int_equal(load_with("VERBENA_FAULTS", "/cut.yaml"), 0);
	assert_false(config.wire);
	assert_int_equal(load_with("VERBENA_WIRE", "1"), -EINVAL);
}

static void an_overlong_path_is_refused(void **state VB_UNUSED)
{
	char path[PATH_MAX + 1] = { 0 };

	memset(path, '/', PATH_MAX);
	assert_int_equal(load_with("VERBENA_DIR", path), -ENAMETOOLONG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(defaults_are_a_private_roce_device, clear),
		cmocka_unit_test_setup(words_are_read_in_any_case, clear),
		cmocka_unit_test_setup(lists_give_several_devices, clear),
		cmocka_unit_test_setup(ack_timeouts_go_to_the_nearest_that_a_qp_has, clear),
		cmocka_unit_test_setup(bad_values_are_refused, clear),
		cmocka_unit_test_setup(files_are_made_absolute_and_imply_the_wire, clear),
		cmocka_unit_test_setup(infiniband_has_device_faults_but_no_wire, clear),
		cmocka_unit_test_setup(an_overlong_path_is_refused, clear),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
