/*
 * A decoder's wait for the blocks of its prefiller. No I/O.
 *
 * Each block that arrives earns the time that it saves the decoder, so a prefiller or a link that
 * is slow costs a request at most its first allowance, compared with prefilling alone. A stall is
 * found sooner: the next block must come within the patience. That grows with the gaps so far,
 * since each chunk of a prompt takes longer than the one before.
 */
#pragma once

#include "base/clock.h"

#include "control.pb-c.h"

#include <kvyard/kvyard.h>
#include <stdbool.h>

struct split_deadline {
	kvy_time at; /* 0 for none */
	kvy_duration block_time, patience;
	kvy_time earned, last_arrival;
};

/* Zero it, and set the first four. */
struct split_wait {
	const Kvy__Split *order;
	/* Snapshots lie beside the chain, so the engine must look for them as the chain grows. */
	bool in_stages;
	void (*given_up)(void *context);
	void *context;

	bool prefiller_ended;
	struct split_deadline deadline;
	size_t stage;        /* blocks after which a lookup may return; 0 for never */
	size_t received;     /* blocks */
	const char *failure; /* NULL while it lasts */
};

/* How one transfer from the prefiller went. */
struct split_poll {
	kvy_status status;
	bool store_failed;
	bool is_last;                   /* it began after the prefiller had ended */
	size_t received;                /* blocks */
	struct split_deadline deadline; /* as those have moved it */
	size_t looked_up;               /* blocks that the lookup has gained by now */
};

enum split_step {
	SPLIT_POLL_NOW, /* also when the wait has been given up */
	SPLIT_POLL_LATER,
	SPLIT_ANSWER, /* the lookup, with what it has */
};

struct split_deadline split_deadline_at(kvy_time first, kvy_duration block_time,
                                        kvy_duration patience);
void split_deadline_extend(struct split_deadline *deadline, size_t blocks, kvy_time now);

/* For each lookup, which lacks so many blocks. The first starts the clock. */
void split_wait_begin(struct split_wait *wait, size_t lacking, kvy_duration block_time,
                      kvy_time now);
enum split_step split_wait_step(struct split_wait *wait, const struct split_poll *poll);
/* failure is static. Only the first counts. */
void split_wait_give_up(struct split_wait *wait, const char *failure);
