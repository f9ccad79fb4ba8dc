/* One request, from its body to the end of its reply. For the loop. */
#pragma once

#include "engine/scheduler.h"
#include "loop/pool.h"

#define MAX_REQUESTS 256

struct call_count {
	uint64_t call;
	struct usage usage;
};

/* What all of an engine's exchanges share. */
struct exchanges {
	struct loop *loop;
	const struct model *model;
	const struct cache *cache; /* NULL for none */
	struct scheduler *scheduler;
	struct pool *readers; /* parse and tokenize; or serve a request of a pooling model whole */
	size_t count, unread_bytes;
	bool slots_dirty; /* see pooling_serve(); for the readers */

	struct exchange *open;
	struct call_count ended[MAX_REQUESTS]; /* the latest, in a ring */
	size_t ended_count;
};

void exchange_start(struct exchanges *exchanges, struct http_request *http, bool chat);
/* Answers with the usage of the request that had this HEADER_CALL, once that has ended. */
void exchange_serve_count(struct exchanges *exchanges, struct http_request *http, uint64_t call);
