/* Both CRCs against their published check values, and at every length against ISA-L's. */
#include "transport/crc/crc.h"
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

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(both_give_their_check_values),
		cmocka_unit_test(a_copy_has_the_same_crc_at_any_length_and_alignment),
		cmocka_unit_test(a_front_counts_as_its_bytes_and_a_copy_may_move_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
