/* In place of src/bus/usage_stream.c: the latest version of each page of usage. */
#pragma once

#include "scheduler.h"

#include <stdint.h>

struct stored_page {
	char *name;
	uint8_t *data;
	size_t size;
	struct stored_page *next;
};

const struct stored_page *usage_stream_pages(void);
/* Until when a call of that host's has last failed or been slow; 0 for never. */
kvy_time usage_stream_last_trouble(const struct sim_host *host);
