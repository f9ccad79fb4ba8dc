/* One choice of a request, from the restore of its prefix to the erasing of its slot. */
#pragma once

#include "engine/answer.h"
#include "engine/reasoning.h"
#include "engine/transfer.h"

struct generation;

/* Each is called on the loop. */
struct generation_watcher {
	/* Takes over the delta. prefill has the prompt's counts. */
	void (*delta)(struct generation *generation, struct delta *delta, struct usage prefill);
	/* Other choices can now restore its prompt. Not every generation says so. */
	void (*shared)(struct generation *generation);
	/* The result is in, and only saving is left. */
	void (*finished)(struct generation *generation);
	/* Always, and last. */
	void (*ended)(struct generation *generation);
};

/* What all of an engine's generations share. */
struct generator {
	const struct model *model;
	const struct cache *cache; /* NULL for none */
	struct mailbox *mailbox;
	atomic_size_t running;
	_Atomic uint64_t generated; /* tokens since the start */
	bool dirty[HOOK_SLOTS];     /* the slot's last erase failed; for its leaseholder */
};

struct generation {
	/* Set by its owner. What they point to stays valid until `ended`. */
	const struct request *request;
	const struct prompt *prompt;
	struct transfer_owner owner; /* without a grant it leaves the cache alone */
	size_t index;
	const struct generation_watcher *watcher;
	void *context;

	/* Set by the scheduler. */
	struct generator *generator;
	struct scheduler *scheduler;
	size_t max_tokens; /* fits the context after the prompt */
	size_t budget;     /* of those, what the cache has room for in this run */
	size_t reserved;
	unsigned slot; /* 0 while it waits */
	kvy_time submitted, started;
	atomic_bool cancelled;
	atomic_size_t backlog; /* tokens of the prompt that have yet to be restored or prefilled */
	struct generation *prev, *next;

	/* Kept from one run to the next. */
	struct tokens replay; /* the reply so far, when it outgrew its budget and must run again */
	struct reasoning_splitter splitter;
	bool as_completion;
	bool has_spoken;

	/* The result. */
	const char *finish_reason; /* NULL after a refusal, or a cancellation */
	struct refusal refusal;
	struct usage usage; /* of one that stopped before its first token, as far as it came */
	struct prefill_timing timing;
	size_t prefilled; /* in batches that show the speed of prefill */
	double prefill_seconds;
	size_t decoded; /* in this run */
	double decode_seconds;
};

/* Blocks. Leaves the slot empty or marked as dirty, and never runs in a dirty one. */
void generation_run(struct generation *generation);
