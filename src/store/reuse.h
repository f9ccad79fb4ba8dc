/*
 * What a block is worth keeping. Blocks are ranked by how often they were used, and for each rank
 * the store measures after how long they come back, evicted ones included. Time counts arrivals in
 * RAM.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REUSE_RANKS 4 /* used once, twice, three times, more */
#define REUSE_AGES 64 /* two to each doubling */

struct reuse_model {
	atomic_uint uses[REUSE_RANKS];
	atomic_uint returns[REUSE_RANKS][REUSE_AGES];
	float worth[REUSE_RANKS][REUSE_AGES];
	uint32_t estimates_left;
};

struct reuse_mark {
	uint32_t time;
	uint8_t rank;
};

/* These two need no lock. Each returns the block's new mark. */
struct reuse_mark reuse_first(struct reuse_model *model, uint32_t now);
struct reuse_mark reuse_again(struct reuse_model *model, struct reuse_mark last, uint32_t now);

/* The caller serializes all that follows. Call this once before each round of reuse_worth(). */
void reuse_learn(struct reuse_model *model, size_t blocks);
/* The hits to expect for each unit of time that the block stays. */
float reuse_worth(const struct reuse_model *model, struct reuse_mark last, uint32_t now);

/* The marks of evicted blocks, in a table whose size follows the number of blocks held. */
struct reuse_history {
	struct reuse_trace *traces;
	size_t sets;
};

void reuse_remember(struct reuse_history *history, size_t blocks, uint64_t hash,
                    struct reuse_mark last, uint32_t now);
bool reuse_recall(struct reuse_history *history, uint64_t hash, struct reuse_mark *last);
void reuse_history_finish(struct reuse_history *history);
