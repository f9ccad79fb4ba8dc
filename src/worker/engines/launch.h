/* Turns a model into what starts its engine on this node: words, environment, user and address. */
#pragma once

#include "checkpoint/staging.h"
#include "http/client.h"
#include "worker/blocks/service.h"
#include "worker/engines/launcher.h"
#include "worker/engines/process.h"

struct launch_order {
	struct launcher *launcher;
	struct block_service *blocks;
	const Kvy__Resources *resources;
	const Kvy__ModelSpec *spec;
	const struct staging *staged; /* NULL when there are no files, or none yet */
	uint64_t devices;             /* the GPUs that it may use */
	uint64_t allowance;           /* bytes, for the built-in engine */
};

struct launch {
	const struct engine_ops *ops;
	void *state;                 /* of ops */
	struct command_line command; /* empty for a server that someone else runs */
	char *url;                   /* without a path; NULL for an install command */
	char *unix_socket;           /* or NULL */
	char *authorization;         /* a header line, or NULL */
	char *ready_path;
	int port_lock; /* 0 for none */
};

/* Each fills a zeroed launch, which needs launch_finish() even when it fails. */
bool launch_engine(struct launch *launch, const struct launch_order *order, struct error *error);
void launch_install(struct launch *launch, const struct launch_order *order);
/* Leaves it zeroed. */
void launch_finish(struct launch *launch);

/* http_call_start() for a path of the engine. It adds the address and the engine's key to spec. */
struct http_call *launch_call(const struct launch *launch, struct http_client *http,
                              const char *path, struct http_call_spec spec);

/* Adds the words to out, with {name}, {port} and {path} filled in. port may be NULL. */
void launch_expand(struct words *out, char *const *words, size_t count,
                   const struct launch_order *order, const char *port);
/* An operator's command runs in the workspace, as the engines' user. */
void launch_in_workspace(struct launch *launch, const struct launcher *launcher);
