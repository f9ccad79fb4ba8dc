#include "block/skv1.h"

#include <criterion/criterion.h>

static uint8_t bytes[2 * SKV1_MAX_SIZE];
static uint32_t tokens[SKV1_MAX_TOKENS + 1];
static uint32_t decoded[SKV1_MAX_TOKENS];

Test(skv1, encodes_the_specified_example)
{
	cr_assert_eq(deterministic_recompute((uint32_t[]){11, 22}, 2, bytes), 18);
	cr_assert_arr_eq(bytes, "SKV1\1\0\2\0\0\0\x0b\0\0\0\x16\0\0\0", 18);
}

Test(skv1, holds_1_to_4096_ids)
{
	cr_assert_eq(deterministic_recompute(tokens, 0, bytes), 0);
	cr_assert_eq(deterministic_recompute(tokens, SKV1_MAX_TOKENS + 1, bytes), 0);
	cr_assert_eq(deterministic_recompute(tokens, SKV1_MAX_TOKENS, bytes), SKV1_MAX_SIZE);
	cr_assert_eq(skv1_decode(bytes, SKV1_MAX_SIZE, decoded), SKV1_MAX_TOKENS);
	bytes[6]++;
	cr_assert_eq(skv1_decode(bytes, SKV1_MAX_SIZE + 4, decoded), 0);
	cr_assert_eq(skv1_decode((const uint8_t *)"SKV1\1\0\0\0\0\0", 10, decoded), 0);
}

Test(skv1, round_trips_and_fails_closed_when_truncated_duplicated_rotated_or_flipped)
{
	unsigned seed = 1;

	for (size_t count = 1; count < 40; count++) {
		for (size_t i = 0; i < count; i++)
			tokens[i] = (uint32_t)rand_r(&seed) * 3;
		size_t size = deterministic_recompute(tokens, count, bytes);
		cr_assert(skv1_matches(bytes, size, tokens, count));

		memcpy(bytes + size, bytes, size);
		for (size_t length = 0; length <= 2 * size; length++)
			cr_assert_eq(skv1_decode(bytes, length, decoded),
			             length == size ? count : 0);
		for (size_t shift = 1; shift < size; shift++)
			cr_assert_eq(skv1_decode(bytes + shift, size, decoded), 0);
		for (size_t at = 0; at < size; at++) {
			bytes[at] ^= 0x10;
			cr_assert_not(skv1_matches(bytes, size, tokens, count));
			bytes[at] ^= 0x10;
		}
	}
}
