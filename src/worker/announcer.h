/* Joins the block service to the frontends' directory: events out, locations in. */
#pragma once

#include "bus/bus.h"
#include "worker/blocks/service.h"

struct announcer {
	/* Set by the worker before the loop runs. */
	struct bus *bus;
	struct block_service *blocks;

	struct loop *loop;
	char frontend[MEMBER_NAME_SIZE]; /* the one to ask, until it falls silent */
	kvy_time frontend_heard;
	uint64_t boot;
	uint64_t last_number;
	struct timer *batch;
	bool batching;
};

/* Returns the hooks for the block service. */
struct block_hooks announcer_init(struct announcer *announcer, struct loop *loop);
/* After this the hooks find nobody and say nothing. */
void announcer_stop(struct announcer *announcer);
/* A sign of life of a frontend. */
void announcer_hear(struct announcer *announcer, const char *frontend);
/* Publishes the changes that are waiting. */
void announcer_flush(struct announcer *announcer);
/* Answers METHOD_DUMP. */
void announcer_dump(struct announcer *announcer, struct stream *stream);
