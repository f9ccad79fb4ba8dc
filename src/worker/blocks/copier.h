/*
 * Copies chains that no request has asked for from a peer. It has threads of its own, works in
 * pieces of under a second, and before each lets the live pulls go first. For the control loop.
 */
#pragma once

#include "worker/blocks/service.h"

/* All that it points to must last until `done`. */
struct block_copy {
	const Kvy__ChainSet *chains; /* valid */
	const Kvy__Holder *source;
	struct digest peer_key;
	kvy_time deadline;
	bool can_wait;  /* it takes a small part of the link's time, and none from live pulls */
	bool cancelled; /* may be set at any time; the copy ends after its current piece */
	void (*done)(void *context);
	void *context;

	/* The result. */
	uint64_t bytes;
	bool interrupted;   /* otherwise it has every block that could be had */
	struct error error; /* empty when that was all of them */
};

/* Of hooks it uses only relay. */
struct copier *copier_create(struct loop *control, struct block_service *service,
                             const struct settings *settings, const struct block_hooks *hooks);
/* Ends every copy, with its `done`. Safe on NULL. */
void copier_destroy(struct copier *copier);

/* Never calls `done` itself. The caller bounds how many are under way. */
void copier_start(struct copier *copier, struct block_copy *copy);
