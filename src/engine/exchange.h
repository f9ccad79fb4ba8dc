/* One request, from its body to the end of its reply. For the loop. */
#pragma once

#include "engine/scheduler.h"
#include "loop/pool.h"

#define MAX_REQUESTS 256

/* What all of an engine's exchanges share. */
struct exchanges {
	struct loop *loop;
	const struct model *model;
	struct scheduler *scheduler;
	struct pool *readers; /* parse and tokenize; or serve a request of a pooling model whole */
	size_t count, unread_bytes;
	bool slots_dirty; /* see pooling_serve(); for the readers */
};

void exchange_start(struct exchanges *exchanges, struct http_request *http, bool chat);
