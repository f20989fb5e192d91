/* Names, identities and the buffer pool, which need no device. */
#include "nvme/names.h"
#include "nvme/pool.h"
#include "util/random.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <uuid/uuid.h>

#include <cmocka.h>

#define NQN "nqn.2026-01.com.example:disks"

/*
 * Hosts find their disks by these values, in /etc/fstab for one: no release may change them.
 * Python's uuid.uuid5 gives the same. command.sh checks that the target uses this recipe.
 */
static void identities_are_the_same_in_every_release(void **state VB_UNUSED)
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(vb_nvme_uuid_derive("namespace", NQN, "/srv/disk.img").bytes, text);
	assert_string_equal(text, "6ac4c6c1-635a-5ebf-824c-48d2664c3467");
	uuid_unparse_lower(vb_nvme_uuid_derive("serial", NQN, "").bytes, text);
	assert_string_equal(text, "e3f43832-0fef-53c3-bf07-fa3352e105ee");
}

static void endpoints_are_read_as_people_write_them(void **state VB_UNUSED)
{
	static const char *const good[][2] = {
		{ "127.0.0.1", "127.0.0.1:4420" }, { "10.0.0.7:8009", "10.0.0.7:8009" },
		{ "fd00::1", "[fd00::1]:4420" },   { "[::1]", "[::1]:4420" },
		{ "[::1]:65535", "[::1]:65535" },  { "localhost:1", "127.0.0.1:1" },
	};
	static const char *const bad[] = {
		"",	":4420",  "127.0.0.1:",	  "127.0.0.1:0", "127.0.0.1:65536",
		"[::1", "[::1]x", "127.0.0.1:-1", "[]:1",	 "127.0.0.1:44x"
	};
	struct vb_nvme_endpoint endpoint;

	for (size_t i = 0; i < VB_LEN(good); i++) {
		assert_int_equal(vb_nvme_endpoint_parse(&endpoint, good[i][0]), 0);
		assert_string_equal(endpoint.text, good[i][1]);
	}
	for (size_t i = 0; i < VB_LEN(bad); i++)
		assert_int_equal(vb_nvme_endpoint_parse(&endpoint, bad[i]), -EINVAL);
}

static void an_nqn_is_short_and_printable(void **state VB_UNUSED)
{
	char name[NVME_NQN_LENGTH] = "";

	assert_false(vb_nvme_nqn_valid(name));
	memset(name, 'x', 223);
	assert_true(vb_nvme_nqn_valid(name));
	name[223] = 'x';
	assert_false(vb_nvme_nqn_valid(name));
	assert_true(vb_nvme_nqn_valid("testnqn"));
	assert_false(vb_nvme_nqn_valid("nqn.a\033[2J"));
	vb_nvme_default_host_nqn(name);
	assert_true(vb_nvme_nqn_valid(name));
}

static void buffers_never_overlap_and_all_come_back(void **state VB_UNUSED)
{
	static uint8_t memory[VB_NVME_POOL_MAX_ARENAS * VB_NVME_MAX_TRANSFER];
	struct {
		uint8_t *data;
		uint32_t length;
	} held[24] = { 0 };
	struct vb_random random = { 1 };
	struct vb_nvme_pool pool;

	vb_nvme_pool_init(&pool, memory, VB_NVME_POOL_MAX_ARENAS);
	for (unsigned step = 0; step < 20000; step++) {
		size_t i = vb_random_below(&random, VB_LEN(held));

		if (held[i].data)
			vb_nvme_pool_give(&pool, held[i].data, held[i].length);
		held[i].length = 1 + vb_random_below(&random, VB_NVME_MAX_TRANSFER >> step % 8);
		held[i].data = vb_nvme_pool_take(&pool, held[i].length);
		for (size_t j = 0; held[i].data && j < VB_LEN(held); j++)
			assert_true(j == i || !held[j].data ||
				    held[j].data >= held[i].data + held[i].length ||
				    held[i].data >= held[j].data + held[j].length);
	}
	for (size_t i = 0; i < VB_LEN(held); i++) {
		if (held[i].data)
			vb_nvme_pool_give(&pool, held[i].data, held[i].length);
	}
	for (size_t i = 0; i < VB_NVME_POOL_MAX_ARENAS; i++)
		assert_ptr_equal(vb_nvme_pool_take(&pool, VB_NVME_MAX_TRANSFER),
				 memory + i * VB_NVME_MAX_TRANSFER);
	assert_null(vb_nvme_pool_take(&pool, 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(identities_are_the_same_in_every_release),
		cmocka_unit_test(endpoints_are_read_as_people_write_them),
		cmocka_unit_test(an_nqn_is_short_and_printable),
		cmocka_unit_test(buffers_never_overlap_and_all_come_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
