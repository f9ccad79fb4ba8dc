/*
 * A decoder's wait for the blocks of its prefiller. No I/O.
 *
 * Each block that arrives moves the deadline on by the time that it saves the decoder, but never
 * past the patience. So a prefiller or a link that stalls or is slow costs a request at most its
 * first allowance, compared with prefilling alone.
 */
#pragma once

#include "base/clock.h"

#include "control.pb-c.h"

#include <kvyard/kvyard.h>
#include <stdbool.h>

struct split_deadline {
	kvy_time at; /* 0 for none */
	kvy_duration block_time, patience;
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
	bool is_last;      /* it began after the prefiller had ended */
	size_t received;   /* blocks */
	kvy_time deadline; /* as those have moved it */
	size_t looked_up;  /* blocks that the lookup has gained by now */
};

enum split_step {
	SPLIT_POLL_NOW, /* also when the wait has been given up */
	SPLIT_POLL_LATER,
	SPLIT_ANSWER, /* the lookup, with what it has */
};

void split_deadline_extend(struct split_deadline *deadline, size_t blocks, kvy_time now);

/* For each lookup, which lacks so many blocks. The first starts the clock. */
void split_wait_begin(struct split_wait *wait, size_t lacking, kvy_duration block_time,
                      kvy_time now);
enum split_step split_wait_step(struct split_wait *wait, const struct split_poll *poll);
/* failure is static. Only the first counts. */
void split_wait_give_up(struct split_wait *wait, const char *failure);
