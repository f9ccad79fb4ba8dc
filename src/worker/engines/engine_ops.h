/* All that differs between the kinds of engine. Every engine is an HTTP server. */
#pragma once

#include "worker/engines/engine_report.h"
#include "worker/engines/launch.h"
#include "worker/engines/log_buffer.h"

/* A request on its way to the engine. */
struct engine_request {
	const Kvy__InferRequest *message;
	struct block_service *blocks;
	char *body; /* from malloc; may be replaced */
	size_t body_size;
	struct words headers;
	char *grant;   /* GRANT_SIZE bytes, left empty for none; the caller ends it */
	uint64_t call; /* a number for it, not 0 */
};

/* What the built-in engine took from the block store for a request. */
struct engine_restore {
	size_t blocks;
	char miss[32]; /* why it took nothing; empty if it took something, or does not say */
};

/* Where an engine tells how many requests it runs and queues, in Prometheus's format. */
struct engine_gauges {
	const char *path, *running, *waiting;
};

struct engine_ops {
	/* Without a grant, under which it looks up the prompt's chain, it reuses nothing. */
	bool has_no_own_cache;
	/* Fills in the command and the address. The environment is there already. */
	bool (*launch)(struct launch *launch, const struct launch_order *order,
	               struct error *error);

	/* The rest are optional. */
	const struct engine_gauges *gauges;
	void (*finish)(struct launch *launch); /* after launch(), even one that failed */
	/* Sees each line of output first, and may change it. True if it took a report out. */
	bool (*read_line)(struct launch *launch, char *line, struct engine_report *report);
	/*
	 * The body, from malloc, of a completion that the engine is given before it counts as
	 * ready. It is called until it returns NULL.
	 */
	char *(*warm_up)(struct launch *launch);
	void (*ready)(struct launch *launch, struct log_buffer *logs);
	void (*prepare_request)(const struct launch *launch, struct engine_request *request);
	/* From the head of a reply. */
	bool (*read_prefill)(struct http_call *call, Kvy__Prefill *prefill,
	                     struct engine_restore *restore);
	bool (*read_report)(const char *body, size_t size, struct engine_report *report);
};

extern const struct engine_ops llama_engine_ops, vllm_engine_ops, generic_engine_ops;

/* The first of the server's commands that applies to this node's labels, or NULL. */
const Kvy__Variant *engine_command_for(const Kvy__Server *server, const Kvy__Resources *resources);
const struct engine_ops *engine_ops_for(const Kvy__ModelSpec *spec,
                                        const Kvy__Resources *resources);
