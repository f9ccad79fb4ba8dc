/* In place of engines/process.c and src/http/client.c: engines, and the worker's calls to them. */
#pragma once

#include "catalogue.h"

enum engine_fault {
	ENGINE_DIES,
	ENGINE_FREEZES,
	ENGINE_LABOURS,   /* serves and uses the CPU, but ignores its health check */
	ENGINE_OVERLOADS, /* answers 503 or 429 */
	ENGINE_FAULTS,
};

/* What a request asks of an engine. */
struct engine_work {
	unsigned conversation, pieces, prompt_tokens, cached_tokens;
	bool streams;
	kvy_duration piece_time; /* at most; with 0 it is short, but for a stall now and then */
};

struct engine_usage {
	char text[144];
};

/* An engine's process, for as long as it holds its memory. */
struct sim_engine {
	struct sim_host *host;
	const struct sim_revision *revision;
	kvy_time started;
	bool ready;          /* its worker has seen it answer */
	bool stopping;       /* its worker has signalled it */
	bool displaced;      /* its worker has obeyed an order that ends it */
	kvy_time sound_from; /* when it became ready, or its last fault ends */
	kvy_time ready_since, frozen_since;
	unsigned requests;  /* under way */
	kvy_time last_full; /* when it last had no free slot, while it has one */
	kvy_duration ended_requests_time, longest_request;
	struct sim_engine *prev, *next;
};

/* Of the pieces of replies, those that take seconds. */
extern unsigned stall_percent;

/* The list of that host's. */
struct sim_engine *engines_on(const struct sim_host *host);
/* Of the worker's calls, those that carry a request. */
size_t engine_requests_on(const struct sim_host *host);
/* That all its requests have taken so far. */
kvy_duration engine_busy_time(const struct sim_engine *engine);
/* It is the last event of a stream, and comes before the pieces of another reply. */
struct engine_usage engine_usage_of(const struct engine_work *work);

void engine_afflict(struct sim_engine *engine, enum engine_fault fault, kvy_duration duration);
/* 0 unless it is frozen now. */
kvy_duration engine_frozen_for(const struct sim_engine *engine);
/* When one last died by a fault; 0 for never. */
kvy_time engines_last_death(void);
/* Ends every affliction now. */
void engines_heal(void);
