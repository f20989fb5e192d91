/* nbd_client SOCKET FILE: libnbd, with its own checks off, on `verbena nvme nbd` for that file. */
#include "util/base.h"
#include "util/random.h"

#include <errno.h>
#include <fcntl.h>
#include <libnbd.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define MIB (1 << 20)
#define SPAN (6 * MIB)
#define SLICES 24

static const char *socket_path, *file_path;
static uint8_t model[SPAN], seen[SPAN];

static struct nbd_handle *connect_with(uint32_t handshake_flags)
{
	struct nbd_handle *nbd = nbd_create();

	assert_int_equal(nbd_set_strict_mode(nbd, 0), 0);
	assert_int_equal(nbd_set_handshake_flags(nbd, handshake_flags), 0);
	assert_int_equal(nbd_connect_unix(nbd, socket_path), 0);
	return nbd;
}

static int set_up(void **state)
{
	*state = connect_with(LIBNBD_HANDSHAKE_FLAG_MASK);
	return 0;
}

static int tear_down(void **state)
{
	nbd_close(*state);
	return 0;
}

static void await_all(struct nbd_handle *nbd)
{
	int64_t cookie;

	while (nbd_aio_in_flight(nbd) > 0)
		assert_true(nbd_poll(nbd, -1) >= 0);
	while ((cookie = nbd_aio_peek_command_completed(nbd)) > 0)
		assert_int_equal(nbd_aio_command_completed(nbd, (uint64_t)cookie), 1);
}

static void start_change(struct nbd_handle *nbd, struct vb_random *random, size_t at, size_t length)
{
	uint64_t dice = vb_random_next(random);
	uint32_t flags = dice % 16 ? 0 : LIBNBD_CMD_FLAG_FUA;

	if (dice >> 8 & 3) {
		for (size_t i = 0; i < length; i++)
			model[at + i] = (uint8_t)((dice >> 16) + i * 7 + (i >> 9));
		assert_true(nbd_aio_pwrite(nbd, model + at, length, at, NBD_NULL_COMPLETION,
					   flags) > 0);
	} else {
		memset(model + at, 0, length);
		flags |= dice >> 16 & 1 ? LIBNBD_CMD_FLAG_NO_HOLE : 0;
		assert_true(nbd_aio_zero(nbd, length, at, NBD_NULL_COMPLETION, flags) > 0);
	}
}

/* Neighbours share blocks, and are in flight together. Returns where they end. */
static size_t cover_with_slices(struct nbd_handle *nbd, struct vb_random *random, size_t at,
				bool reading)
{
	static const size_t longest[] = { 100, 100, 9000, 9000, 9000, 200000, 200000, 2 * MIB };

	for (int i = 0; i < SLICES && at < SPAN; i++) {
		size_t most = longest[vb_random_below(random, VB_LEN(longest))];
		size_t end = at + 1 + vb_random_below(random, most);

		if (vb_random_below(random, 2))
			end = vb_align_up(end, 4096);
		end = VB_MIN(end, SPAN);
		if (reading)
			assert_true(nbd_aio_pread(nbd, seen + at, end - at, at, NBD_NULL_COMPLETION,
						  0) > 0);
		else
			start_change(nbd, random, at, end - at);
		at = end;
	}
	await_all(nbd);
	return at;
}

static void requests_of_any_shape_match_a_model(void **state)
{
	int fd = open(file_path, O_RDONLY | O_CLOEXEC);
	struct vb_random random = { 1 };

	assert_int_equal(pread(fd, model, SPAN, 0), SPAN);
	for (int round = 0; round < 12; round++) {
		cover_with_slices(*state, &random, vb_random_below(&random, SPAN / 2), false);
		assert_int_equal(pread(fd, seen, SPAN, 0), SPAN);
		assert_true(memcmp(seen, model, SPAN) == 0);
		memset(seen, 0xee, SPAN);
		for (size_t at = 0; at < SPAN;)
			at = cover_with_slices(*state, &random, at, true);
		assert_true(memcmp(seen, model, SPAN) == 0);
	}
	close(fd);
}

static void a_patch_does_not_undo_a_write_beside_it(void **state)
{
	for (uint8_t round = 1; round <= 100; round++) {
		memset(model, round, 4096);
		assert_true(nbd_aio_pwrite(*state, model, 1, 7, NBD_NULL_COMPLETION, 0) > 0);
		assert_true(nbd_aio_pwrite(*state, model, 4096, 0, NBD_NULL_COMPLETION, 0) > 0);
		await_all(*state);
		assert_int_equal(nbd_pread(*state, seen, 4096, 0, 0), 0);
		assert_memory_equal(seen, model, 4096);
	}
}

static void a_trim_spares_the_bytes_around_it(void **state)
{
	memset(model, 9, 3 * 4096);
	assert_int_equal(nbd_pwrite(*state, model, 3 * 4096, 0, 0), 0);
	assert_int_equal(nbd_trim(*state, 10, 1, 0), 0);
	assert_int_equal(nbd_trim(*state, 4098, 4095, LIBNBD_CMD_FLAG_FUA), 0);
	memset(model + 4096, 0, 4096);
	assert_int_equal(nbd_pread(*state, seen, 3 * 4096, 0, 0), 0);
	assert_memory_equal(seen, model, 3 * 4096);
}

static void refused(int result, int err)
{
	assert_int_equal(result, -1);
	assert_int_equal(nbd_get_errno(), err);
}

static void bad_requests_fail_alone(void **state)
{
	struct nbd_handle *nbd = *state;
	uint64_t size = (uint64_t)nbd_get_size(nbd);

	refused(nbd_pread(nbd, seen, 2, size - 1, 0), EINVAL);
	refused(nbd_pread(nbd, seen, 4096, UINT64_MAX - 4095, 0), EINVAL);
	refused(nbd_pwrite(nbd, model, 2 * MIB, size - MIB, 0), ENOSPC);
	refused(nbd_zero(nbd, 4096, size, 0), ENOSPC);
	refused(nbd_trim(nbd, 4096, size, 0), EINVAL);
	refused(nbd_cache(nbd, 4096, 0, 0), EINVAL);
	refused(nbd_zero(nbd, 4096, 0, LIBNBD_CMD_FLAG_FAST_ZERO), EINVAL);
	assert_int_equal(nbd_pwrite(nbd, model, 0, 0, 0), 0);
	assert_int_equal(nbd_pread(nbd, seen, 1, size - 1, 0), 0);
}

static void an_old_client_is_served(void **state)
{
	struct nbd_handle *old = connect_with(0);

	assert_int_equal(nbd_get_size(old), nbd_get_size(*state));
	assert_int_equal(nbd_pread(old, seen, 512, 0, 0), 0);
	assert_int_equal(nbd_shutdown(old, 0), 0);
	nbd_close(old);
}

static void a_client_that_reads_no_replies_holds_up_nobody(void **state)
{
	struct nbd_handle *stuck = connect_with(LIBNBD_HANDSHAKE_FLAG_MASK);

	for (int i = 0; i < 24; i++)
		assert_true(nbd_aio_pread(stuck, model, MIB, 0, NBD_NULL_COMPLETION, 0) > 0);
	for (int i = 0; i < 20; i++)
		assert_int_equal(nbd_pread(*state, seen, 4096, 0, 0), 0);
	nbd_close(stuck);
	assert_int_equal(nbd_flush(*state, 0), 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_of_any_shape_match_a_model),
		cmocka_unit_test(a_patch_does_not_undo_a_write_beside_it),
		cmocka_unit_test(a_trim_spares_the_bytes_around_it),
		cmocka_unit_test(bad_requests_fail_alone),
		cmocka_unit_test(an_old_client_is_served),
		cmocka_unit_test(a_client_that_reads_no_replies_holds_up_nobody),
	};

	if (argc != 3)
		return 2;
	socket_path = argv[1];
	file_path = argv[2];
	return cmocka_run_group_tests(tests, set_up, tear_down);
}
