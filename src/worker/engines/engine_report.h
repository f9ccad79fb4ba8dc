#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_NO_REUSE 600 /* bytes */

/* What an engine says of itself. Each is zero where it does not say. */
struct engine_report {
	uint64_t memory;
	uint32_t context_tokens;
	bool snapshots;
	uint32_t layout, chunk_tokens; /* as in Load */
	uint64_t snapshot_bytes;
	char no_reuse[MAX_NO_REUSE + 1];
	/* From 0 to INT32_MAX. */
	double tokens_per_second, decode_tokens_per_second, tokens_per_byte;
	double block_tokens, block_bytes;
	double backlog_tokens, request_ms;
};

/* From a JSON object, as the built-in engine and vLLM's connector write it. */
bool engine_report_read(const char *body, size_t size, struct engine_report *report);
