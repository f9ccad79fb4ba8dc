/*
 * Moves one request's blocks to and from the worker, a window at a time. The calls run on the
 * pool; everything here is called on the loop. A failure only ends the import or the export.
 */
#pragma once

#include "engine/slots.h"
#include "loop/pool.h"

struct cache {
	const struct model *model;
	kvy_client *client;
	struct pool *pool; /* has room for a call of every transfer */
	loop_task *wake;   /* after each call */
	void *context;
};

struct transfer_spec {
	const char *grant, *domain;
	const llama_token *tokens; /* the prompt, then the reply as it grows */
	size_t prompt_count, capacity;
};

/* Starts to look the prompt up. What the spec points to must outlive the transfer. */
struct transfer *transfer_start(const struct cache *cache, const struct transfer_spec *spec);
/* Not while it is busy. Safe on NULL. */
void transfer_destroy(struct transfer *transfer);

/* A call is running. This and the next four take NULL as a transfer that moves nothing. */
bool transfer_is_busy(const struct transfer *transfer);
/* More of the prompt may yet arrive. */
bool transfer_is_importing(const struct transfer *transfer);
/* Fewer blocks are stored than the decoded tokens fill, and they can still be. */
bool transfer_is_behind(const struct transfer *transfer, size_t decoded);
/* Ends the running call soon, and moves nothing more. */
void transfer_cancel(struct transfer *transfer);
/* Verified blocks that wait to be imported, or NULL. Follow with transfer_imported(). */
struct window *transfer_to_import(struct transfer *transfer);
/* Returns how many tokens are now in place. */
size_t transfer_imported(struct transfer *transfer);

/* Room for the blocks to export next, or NULL. Follow with transfer_exported(). */
struct window *transfer_to_export(struct transfer *transfer, size_t decoded);
void transfer_exported(struct transfer *transfer);
