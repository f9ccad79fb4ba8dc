/* A stretch of one choice's reply. Stretches add up, to a larger one or to the whole. No I/O. */
#pragma once

#include <event2/buffer.h>
#include <jansson.h>
#include <stdbool.h>

struct tool_call {
	json_t *head; /* its index, and its id, type and function's name where they have come */
	struct evbuffer *arguments;
};

struct delta {
	struct evbuffer *content, *reasoning;
	struct tool_call *calls;
	size_t call_count;
	json_t *logprobs; /* a list, with an item for each token */
};

struct delta *delta_create(void);
void delta_destroy(struct delta *delta); /* safe on NULL */
bool delta_is_empty(const struct delta *delta);

/* Adds a choice of one of llama-server's events, of a chat or of a completion. */
void delta_add_choice(struct delta *delta, const json_t *choice);
/* Takes over `more`. */
void delta_append(struct delta *delta, struct delta *more);

/* As a chat's `delta`, or else as its whole `message`; without the role. */
json_t *delta_message(const struct delta *delta, bool whole);
json_t *delta_text(const struct delta *delta);
