/* Plans a round of offers from the store, and makes them to the frontends, one after another. */
#pragma once

#include "base/words.h"
#include "worker/copies/copy_plan.h"
#include "worker/copies/host.h"
#include "worker/copies/receivers.h"

/* How far a round has come. */
struct offer_progress {
	uint64_t blocks, bytes;           /* of its plan */
	uint64_t held_blocks, held_bytes; /* of those, that peers hold */
	uint64_t copied_bytes;
	struct words nodes;     /* that took some */
	struct error shortfall; /* why peers lack the rest; or empty */
	bool found_no_peer;     /* or no frontend */
	kvy_duration survey_time;
};

struct offer_round {
	Kvy__CopyOrder__Reason reason;
	struct copy_survey survey;
	struct receivers *receivers; /* which it keeps up to date */
	kvy_time deadline;
	loop_task *done; /* never from inside offerer_start() */
	void *context;
};

struct offerer *offerer_create(const struct copy_host *host);
/* No `done` follows. Safe on NULL. */
void offerer_destroy(struct offerer *offerer);

/* Only while it is not busy. */
void offerer_start(struct offerer *offerer, const struct offer_round *round);
bool offerer_is_busy(const struct offerer *offerer);
/* The round ends by then. */
void offerer_set_deadline(struct offerer *offerer, kvy_time deadline);
/* Of the current round, or the last. */
const struct offer_progress *offerer_progress(const struct offerer *offerer);
