/* Joins the block service to the frontends' directory: events out, locations in. */
#pragma once

#include "base/table.h"
#include "bus/bus.h"
#include "worker/blocks/service.h"
#include "worker/ties.h"

/* A request that the built-in engine is serving. */
struct prompt {
	struct digest grant;
	struct prompt_marks marks;
	const struct recompute *recompute;
	const Kvy__Load *load; /* of its replica */
	uint64_t *chain;       /* the hints of its blocks, from the engine's first lookup */
	size_t length;
	UT_hash_handle hh;
};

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
	kvy_time due;      /* the last batch's turn, at one a period */
	struct page *page; /* changes that have yet to be published */
	struct ties *ties;
	struct prompt *prompts;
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
/* Answers METHOD_RELAY. */
void announcer_relay(struct announcer *announcer, struct stream *stream);

/* Between these, lookups under the prompt's grant tie its marks, and pull only if that pays. */
void announcer_begin_prompt(struct announcer *announcer, struct prompt *prompt);
void announcer_end_prompt(struct announcer *announcer, struct prompt *prompt);
/* Announces the marks of a request to an engine that has a cache of its own. */
void announcer_remember(struct announcer *announcer, const struct prompt_marks *marks);
