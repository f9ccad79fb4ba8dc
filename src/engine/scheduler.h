/* Leases slots to generations in order of arrival, and runs each on a thread. For the loop. */
#pragma once

#include "engine/generation.h"

struct load {
	size_t running, waiting;
	uint64_t generated;       /* tokens since the start */
	size_t backlog;           /* tokens of prompts that have yet to be prefilled or imported */
	double tokens_per_second; /* of prefill */
	double decode_tokens_per_second; /* of one request; 0 before a reply has shown it */
	double tokens_per_byte;
	kvy_duration request_time; /* in a slot; 0 before the first has ended */
};

/* cache may be NULL. */
struct scheduler *scheduler_create(struct loop *loop, const struct model *model,
                                   const struct cache *cache);
/* Every generation has been cancelled. Ends them. */
void scheduler_destroy(struct scheduler *scheduler);
struct load scheduler_load(const struct scheduler *scheduler);

/* Neither calls back before it returns. */
void scheduler_submit(struct scheduler *scheduler, struct generation *generation);
/* Also for one that has yet to be submitted, or has ended. What it has computed is still saved. */
void scheduler_cancel(struct scheduler *scheduler, struct generation *generation);
