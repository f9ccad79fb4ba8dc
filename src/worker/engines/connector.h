/*
 * The worker's side of the vLLM connector in python/. The worker offers it through the environment
 * and leaves the command alone, so a vLLM without the package starts all the same. The connector
 * accepts in a line of output, and only then do requests bring grants.
 */
#pragma once

#include "base/words.h"
#include "worker/engines/log_buffer.h"

#include "control.pb-c.h"

/* vLLM hands it to a connector, and unlike the body never quotes it in an error. */
#define HEADER_CONNECTOR_GRANT "X-Session-ID"

struct launcher;
struct launch_order;

struct vllm_connector {
	char *model; /* NULL unless it was offered */
	char *refusal;
	bool accepted, settled;
};

void connector_offer(struct vllm_connector *connector, struct words *environment,
                     const struct launcher *launcher, const struct launch_order *order);
/* Takes each line of the engine's output, and blanks any grant in it. */
void connector_hear(struct vllm_connector *connector, char *line);
/* The engine is ready. Says in the log and the log buffer whether it shares blocks. */
void connector_settle(struct vllm_connector *connector, struct log_buffer *logs);
void connector_finish(struct vllm_connector *connector);

bool connector_wants_grant(const struct vllm_connector *connector,
                           const Kvy__InferRequest *request);
/* Takes over a body, and returns one in which nothing takes the place of the header. */
void *connector_seal_body(const struct vllm_connector *connector, const Kvy__InferRequest *request,
                          void *body, size_t *size);
