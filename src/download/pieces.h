/*
 * How much of each piece of a download is on disk, kept in a file that docs/formats.md describes.
 * Each count is there twice. The first holds while the page cache does, so a killed process loses
 * next to nothing. The second is written after a sync, and is the one that counts after a reboot.
 */
#pragma once

#include "base/error.h"

#define PIECE_BYTES (4 * MIB)

struct piece_counts {
	uint32_t *bytes; /* from the start of each piece */
	size_t count;
	int fd;
};

/* A file that is missing or not understood counts nothing. It needs pieces_close() either way. */
bool pieces_open(struct piece_counts *pieces, const char *path, size_t count, struct error *error);
void pieces_close(struct piece_counts *pieces);
/* The sum of the counts in a file that somebody else has open. */
uint64_t pieces_peek(const char *path, size_t count);

/* These are false with errno set. */

/* Notes a count, whose bytes have been written. */
bool pieces_note(const struct piece_counts *pieces, size_t index);
/* Makes every count durable. Their bytes must have been synced. */
bool pieces_commit(const struct piece_counts *pieces);
/* Durably zeroes some, before their bytes are written again. */
bool pieces_clear(struct piece_counts *pieces, size_t first, size_t count);
