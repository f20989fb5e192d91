/* Both CRCs against their published check values, and at every length against ISA-L's. */
#include "transport/crc/crc.h"
#include "transport/crc/fold.h"
#include "util/random.h"

#include <isa-l/crc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void both_give_their_check_values(void **state VB_UNUSED)
{
	assert_int_equal(vb_crc(VB_CRC32, vb_crc(VB_CRC32, 0, "1234", 4), "56789", 5), 0xcbf43926);
	assert_int_equal(vb_crc(VB_CRC32C, vb_crc(VB_CRC32C, 0, "1234", 4), "56789", 5),
			 0xe3069283);
}

static void a_copy_has_the_same_crc_at_any_length_and_alignment(void **state VB_UNUSED)
{
	static uint8_t from[4400], to[4400];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)vb_mix64(i + 1);
	for (uint32_t length = 0; length <= 4200; length++) {
		for (enum vb_crc_kind kind = VB_CRC32; kind <= VB_CRC32C; kind++) {
			uint32_t crc = (uint32_t)vb_mix64(length);
			uint8_t *source = from + length % 61;
			uint8_t *target = to + length % 67;
			uint32_t right = kind == VB_CRC32 ? crc32_gzip_refl(crc, source, length)
							  : ~crc32_iscsi(source, (int)length, ~crc);

			memset(to, 0, sizeof(to));
			assert_int_equal(vb_crc_copy(kind, crc, target, source, length), right);
			assert_int_equal(vb_crc(kind, crc, source, length), right);
			assert_int_equal(memcmp(target, source, length), 0);
			assert_int_equal(target[length], 0);
		}
	}
}

static void a_front_counts_as_its_bytes_and_a_copy_may_move_down(void **state VB_UNUSED)
{
	static uint8_t bytes[1400], moved[1400];
	struct vb_crc_front front;

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)vb_mix64(i + 1);
	for (uint32_t length = 0; length <= 1300; length++) {
		uint32_t count = 4 + length % 61, right = crc32_gzip_refl(0, bytes, count + length);
		uint8_t *first = (uint8_t *)(&front + 1) - count;

		front = (struct vb_crc_front){ 0 };
		for (uint32_t i = 0; i < count; i++)
			first[i] = i < 4 ? ~bytes[i] : bytes[i];
		assert_int_equal(vb_crc_after(VB_CRC32, &front, NULL, bytes + count, length),
				 right);
		memcpy(moved, bytes, sizeof(moved));
		assert_int_equal(vb_crc_after(VB_CRC32, &front, moved, moved + count, length),
				 right);
		assert_int_equal(memcmp(moved, bytes + count, length), 0);
	}
}

#if defined(__x86_64__)
static void check_loop(uint32_t (*loop)(const struct vb_fold *))
{
	static uint8_t from[1024], to[1024];
	struct vb_crc_front front;

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)vb_mix64(i + 1);
	memcpy(&front, from + 1, sizeof(front));
	for (size_t length = VB_FOLD_STRIDE; length <= sizeof(from); length += VB_FOLD_WORD) {
		struct vb_fold fold = { VB_CRC32C, 7, NULL, to, from, length };
		uint32_t crc = crc32_gzip_refl(UINT32_MAX, (uint8_t *)&front, sizeof(front));

		memset(to, 0, sizeof(to));
		assert_int_equal(loop(&fold), ~crc32_iscsi(from, (int)length, ~fold.crc));
		assert_int_equal(memcmp(to, from, length), 0);
		fold = (struct vb_fold){ VB_CRC32, 0, &front, NULL, from, length };
		assert_int_equal(loop(&fold), crc32_gzip_refl(crc, from, length));
	}
}

/* The other tests reach only the widest. */
static void every_loop_that_this_processor_can_run_agrees(void **state VB_UNUSED)
{
	if (__builtin_cpu_supports("pclmul") && __builtin_cpu_supports("avx"))
		check_loop(vb_fold_128);
	if (__builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2"))
		check_loop(vb_fold_256);
	if (__builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx512vl"))
		check_loop(vb_fold_512);
}
#endif

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(both_give_their_check_values),
		cmocka_unit_test(a_copy_has_the_same_crc_at_any_length_and_alignment),
		cmocka_unit_test(a_front_counts_as_its_bytes_and_a_copy_may_move_down),
#if defined(__x86_64__)
		cmocka_unit_test(every_loop_that_this_processor_can_run_agrees),
#endif
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
