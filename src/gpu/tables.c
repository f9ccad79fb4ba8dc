#include "gpu/kernel.h"

static void fill_multiplier(struct crc_multiplier *multiplier, uint32_t factor)
{
	for (int group = 0; group < 7; group++)
		for (uint32_t bits = 0; bits < 32; bits++)
			multiplier->products[group][bits] =
				crc_multiply(bits << (5 * group), factor);
}

void crc_tables_fill(struct crc_tables *tables)
{
	uint32_t factor = CRC_ONE >> 8; /* x^8, a distance of one byte */

	for (int digit = 0; digit < 4; digit++) {
		uint32_t power = CRC_ONE;

		for (int value = 0; value < 256; value++) {
			tables->distances[digit][value] = power;
			power = crc_multiply(power, factor);
		}
		factor = power;
	}
	fill_multiplier(&tables->steps.round, crc_shift(tables, CRC_ONE, ROUND_BYTES));
	fill_multiplier(&tables->steps.word, crc_shift(tables, CRC_ONE, sizeof(uint32_t)));
	/* A word's CRC is that word moved past its own four bytes. */
	for (int lane = 0; lane < PIECE_LANES; lane++)
		tables->lanes[lane] = crc_shift(
			tables, CRC_ONE, (PIECE_LANES - 1 - lane) * UNIT_BYTES + sizeof(uint32_t));
}
