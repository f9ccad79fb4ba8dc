#include "engine/slots.h"

#include <sys/param.h>

size_t slots_first_budget(const struct slots *slots, size_t prompt, size_t max_tokens)
{
	size_t share = slots->kv_tokens / slots->count;

	return MIN(max_tokens, MAX(share - MIN(prompt, share), share / 2 + 1));
}

unsigned slots_lease(struct slots *slots, size_t tokens)
{
	for (unsigned slot = 1;
	     slot <= slots->count && slots->reserved + tokens <= slots->kv_tokens; slot++) {
		if (!slots->taken[slot]) {
			slots->taken[slot] = true;
			slots->reserved += tokens;
			return slot;
		}
	}
	return 0;
}

void slots_release(struct slots *slots, unsigned slot, size_t tokens)
{
	slots->taken[slot] = false;
	slots->reserved -= tokens;
}
