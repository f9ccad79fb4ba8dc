/*
 * Counts the tokens of one reply as its pieces pass, on a frontend or a worker. It takes the
 * engine's own counts where the reply has them, and estimates the rest. No I/O.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TOKEN_METER_TAIL 2048

struct token_usage {
	uint64_t prompt, cached, completion; /* cached is a part of prompt */
};

/* Zero it, and set in `usage` what is expected of the prompt, or later known. */
struct token_meter {
	struct token_usage usage;
	bool is_events;

	uint64_t events, bytes;
	bool line_has_text;
	char tail[TOKEN_METER_TAIL + 1]; /* of the reply, where engines tell their usage */
	size_t tail_size;
};

void token_meter_add(struct token_meter *meter, const char *data, size_t size);
/* So far. Without the engine's count, each event of a stream stands for a token. */
struct token_usage token_meter_read(const struct token_meter *meter);

/* What the engine had to work for, and so what a tenant's turn costs. */
static inline uint64_t token_usage_computed(struct token_usage usage)
{
	return usage.prompt - usage.cached + usage.completion;
}
