/*
 * The arithmetic of the one kernel, which copies pieces of memory and takes their CRC32C. It is
 * compiled for the GPU and for the CPU. A CRC is linear, so each lane of each piece works out its
 * own share of the whole, and shares are joined with XOR in any order.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define SHARED_CODE static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define NOT_UNROLLED _Pragma("unroll 1")
#else
#define SHARED_CODE static inline
#define UNROLLED
#define NOT_UNROLLED
#endif

/* A piece is read in rounds, in each of which every lane takes one unit. */
#define UNIT_BYTES 16
#define UNIT_WORDS 4
#define PIECE_LANES 256
#define PIECE_ROUNDS 8
#define ROUND_BYTES (PIECE_LANES * UNIT_BYTES)
#define PIECE_BYTES (PIECE_ROUNDS * ROUND_BYTES)

/* Polynomials are bit-reversed, as CRC32C has them. */
#define CRC_POLYNOMIAL 0x82f63b78U
#define CRC_ONE 0x80000000U

struct gpu_piece {
	uint8_t *to;
	const uint8_t *from;
	uint32_t size;  /* at most PIECE_BYTES */
	uint32_t after; /* bytes that follow it under the same checksum */
};

/* Products with one constant, five bits at a time: 32 entries never share a memory bank. */
struct crc_multiplier {
	uint32_t products[7][32];
};

struct crc_steps {
	struct crc_multiplier round, word; /* move a share past that many bytes */
};

struct crc_tables {
	struct crc_steps steps;
	uint32_t lanes[PIECE_LANES]; /* from a lane's last word to the end of the piece */
	uint32_t distances[4][256];  /* for each byte of a distance */
};

struct gpu_unit {
	uint32_t words[UNIT_WORDS];
} __attribute__((aligned(UNIT_BYTES), may_alias));

SHARED_CODE uint32_t crc_multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (uint32_t bit = CRC_ONE; bit; bit >>= 1) {
		product ^= a & bit ? b : 0;
		b = (b >> 1) ^ (b & 1 ? CRC_POLYNOMIAL : 0);
	}
	return product;
}

SHARED_CODE uint32_t crc_step(const struct crc_multiplier *by, uint32_t share)
{
	uint32_t product = 0;

	UNROLLED
	for (int i = 0; i < 7; i++)
		product ^= by->products[i][(share >> (5 * i)) & 31];
	return product;
}

/* What a share becomes when `distance` more bytes follow it. */
SHARED_CODE uint32_t crc_shift(const struct crc_tables *tables, uint32_t share, uint32_t distance)
{
	NOT_UNROLLED
	for (int i = 0; distance; i++, distance >>= 8)
		if (distance & 255)
			share = crc_multiply(share, tables->distances[i][distance & 255]);
	return share;
}

/*
 * Units are counted back from the end: a short piece starts below 0, and zeros there add nothing.
 */
SHARED_CODE int unit_offset(const struct gpu_piece *piece, int lane, int round)
{
	return (int)piece->size - PIECE_BYTES + round * ROUND_BYTES + lane * UNIT_BYTES;
}

SHARED_CODE void absorb(const struct crc_steps *steps, struct gpu_unit *shares,
                        const struct gpu_unit *unit)
{
	UNROLLED
	for (int i = 0; i < UNIT_WORDS; i++)
		shares->words[i] = crc_step(&steps->round, shares->words[i]) ^ unit->words[i];
}

/* Every load is under way before the first is used. */
SHARED_CODE struct gpu_unit copy_aligned(const struct crc_steps *steps,
                                         const struct gpu_piece *piece, int lane)
{
	const struct gpu_unit zeros = {{0}};
	struct gpu_unit units[PIECE_ROUNDS];
	struct gpu_unit shares;

	UNROLLED
	for (int round = 0; round < PIECE_ROUNDS; round++) {
		int offset = unit_offset(piece, lane, round);

		units[round] = zeros;
		if (offset >= 0)
			units[round] = *(const struct gpu_unit *)(piece->from + offset);
	}
	shares = units[0];
	UNROLLED
	for (int round = 0; round < PIECE_ROUNDS; round++) {
		int offset = unit_offset(piece, lane, round);

		if (offset < 0)
			continue;
		*(struct gpu_unit *)(piece->to + offset) = units[round];
		if (round > 0)
			absorb(steps, &shares, &units[round]);
	}
	return shares;
}

SHARED_CODE struct gpu_unit copy_unaligned(const struct crc_steps *steps,
                                           const struct gpu_piece *piece, int lane)
{
	struct gpu_unit shares = {{0}};

	NOT_UNROLLED
	for (int round = 0; round < PIECE_ROUNDS; round++) {
		int offset = unit_offset(piece, lane, round);
		struct gpu_unit unit = {{0}};

		UNROLLED
		for (int i = 0; i < UNIT_BYTES; i++) {
			if (offset + i < 0)
				continue;
			uint8_t byte = piece->from[offset + i];
			piece->to[offset + i] = byte;
			unit.words[i / 4] |= (uint32_t)byte << (i % 4 * 8);
		}
		absorb(steps, &shares, &unit);
	}
	return shares;
}

/* Copies one lane's part of a piece, and returns its share as of the end of the piece. */
SHARED_CODE uint32_t copy_lane(const struct crc_tables *tables, const struct crc_steps *steps,
                               const struct gpu_piece *piece, int lane)
{
	bool aligned =
		((uintptr_t)piece->to | (uintptr_t)piece->from | piece->size) % UNIT_BYTES == 0;
	struct gpu_unit shares =
		aligned ? copy_aligned(steps, piece, lane) : copy_unaligned(steps, piece, lane);
	uint32_t share = shares.words[0];

	UNROLLED
	for (int i = 1; i < UNIT_WORDS; i++)
		share = crc_step(&steps->word, share) ^ shares.words[i];
	return crc_multiply(share, tables->lanes[lane]);
}

#ifndef __CUDACC__
void crc_tables_fill(struct crc_tables *tables);
/* What cudaLaunchKernel() takes. Its arguments are those of gpu_runtime.launch. */
const void *kernel_address(void);
#endif
