/* Who gets a slot and how much of the KV cache, so that no decode ever runs out. No I/O. */
#pragma once

#include "llama/memory_plan.h"

/* Start from {count, kv_tokens}. */
struct slots {
	size_t count, kv_tokens;
	size_t reserved;
	bool taken[ENGINE_MAX_SLOTS + 1];
};

/*
 * How many tokens of its reply a request gets room for at first. It is all of them unless that
 * would take more than a slot's share of the cache, since most replies end far sooner.
 */
size_t slots_first_budget(const struct slots *slots, size_t prompt, size_t max_tokens);
/* A slot, counted from 1; or 0 while the request must wait. */
unsigned slots_lease(struct slots *slots, size_t tokens);
void slots_release(struct slots *slots, unsigned slot, size_t tokens);
