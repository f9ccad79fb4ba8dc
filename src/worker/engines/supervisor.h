/*
 * One run of an engine or of an install command, from its start under a deadline to its end. An
 * engine is probed until it is ready, and afterwards for its health and for a stall.
 */
#pragma once

#include "worker/engines/engine_ops.h"

enum supervisor_end {
	SUPERVISOR_SUCCEEDED, /* exited with status 0 */
	SUPERVISOR_FAILED,
	SUPERVISOR_EXPIRED,
};

/* The engine's requests, as its proxies count them. */
struct engine_traffic {
	unsigned waiting; /* for the engine, as opposed to a slow client */
	uint64_t pieces;  /* of replies, ever */
};

struct supervisor_spec {
	struct loop *loop;
	struct http_client *http;
	struct log_buffer *logs;
	const struct engine_traffic *traffic;
	kvy_duration deadline;
	kvy_duration stall; /* 0 for never */
	void (*ready)(void *context);
	/* For each answer to a probe that has one, from the one before `ready` on. */
	void (*reported)(void *context, const struct engine_report *report);
	void (*health_changed)(void *context, Kvy__Replica__Health health);
	/*
	 * The supervisor is gone. how follows "the engine", and has its last output if it never
	 * served.
	 */
	void (*ended)(void *context, enum supervisor_end end, const char *how);
	void *context;
};

/* Takes over launch, even when it fails. Never calls back at once. */
struct supervisor *supervisor_start(const struct supervisor_spec *spec, struct launch *launch,
                                    struct error *error);
/* `ended` follows. */
void supervisor_stop(struct supervisor *supervisor);
void supervisor_destroy(struct supervisor *supervisor); /* safe on NULL */

/* Asks for a fresh report ahead of the next probe, if the engine is of a kind that gives one. */
void supervisor_refresh(struct supervisor *supervisor);

const struct launch *supervisor_launch(const struct supervisor *supervisor);
pid_t supervisor_pid(const struct supervisor *supervisor); /* 0 for none */
/* False from its death on, when any server may take its port; `ended` can be a minute later. */
bool supervisor_is_up(const struct supervisor *supervisor);
/* So far, or until it was ready. */
kvy_duration supervisor_loading_time(const struct supervisor *supervisor);
