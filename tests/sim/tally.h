/* What the schedules of one run have done, so that a run which exercises nothing shows. */
#pragma once

#include <stdint.h>

struct tally {
	uint64_t simulated_ms, events;
	uint64_t faults, commands, requests, answered;
	uint64_t splits, failed_splits;
	uint64_t loads, takeovers, replacements;
	uint64_t blocks_copied, blocks_kept; /* the second as the check of handovers found them */
};

/* In memory that the schedules' processes share. */
extern struct tally *tally;
