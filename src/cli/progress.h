/* A long command's progress on stderr: one line redrawn on a terminal, a few lines elsewhere. */
#pragma once

#include "base/clock.h"

#include <jansson.h>
#include <stdbool.h>

struct progress {
	char phase[96]; /* with its node */
	kvy_time began, shown;
	uint64_t bytes_at_start;
	bool line_open;
};

/* context is a zeroed struct progress. */
void progress_show(void *context, const json_t *report);
void progress_finish(struct progress *progress);
