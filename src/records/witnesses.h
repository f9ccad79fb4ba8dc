/* Workers remember revisions. One that has seen a later one than the records hold proves a loss. */
#pragma once

#include "base/clock.h"

#include <stdbool.h>
#include <stddef.h>

/* A write takes time to reach a mirror, and a new JetStream leader time to apply its log. */
#define WITNESS_GRACE (2 * SECOND)
#define WITNESS_LIFETIME (5 * SECOND)

/* Empty when zeroed. */
struct witnesses {
	struct witness *table;
	kvy_time sweep_due;
};

struct witness_report {
	/* Of one worker that is ahead, or NULL; valid until the next judgement. */
	const char *node;
	uint64_t revision;
	bool is_news;     /* no report has named that worker since it got ahead */
	bool is_majority; /* so no single worker's word can stop a larger cluster's writes */
};

void witnesses_hear(struct witnesses *witnesses, const char *node, uint64_t revision, kvy_time now);
/* high_water is that of records that were current at `checked` or later. */
struct witness_report witnesses_judge(struct witnesses *witnesses, uint64_t high_water,
                                      kvy_time checked);
void witnesses_finish(struct witnesses *witnesses);
