/* Reads an engine's chat completion, whole or as events, and writes it in the client's API. */
#pragma once

#include "frontend/translate/translation.h"

#include <event2/buffer.h>

#define MAX_TRANSLATED_REPLY (16 * MIB) /* of its text, and of one event */
#define MAX_REPLY_PARTS 4096

/* A run of one kind of output: a content block of Messages, or an item of Responses. */
struct reply_part {
	enum {
		PART_TEXT,
		PART_REASONING,
		PART_CALL,
	} kind;
	size_t index;
	struct evbuffer *text, *unsent; /* a call's text is its arguments */
	json_int_t call_index;          /* as the engine numbers its calls */
	json_t *call_id, *name;
};

struct reply_usage {
	json_int_t prompt, cached, completion, reasoning;
};

struct reply_translator {
	const struct translation *translation;
	uint64_t id;
	int64_t created; /* Unix time */
	struct evbuffer *output;

	struct reply_part *parts;
	size_t part_count;
	struct reply_usage usage;
	bool has_usage;
	bool is_finished, is_cut; /* the second: by max_tokens or the context */
	json_t *stop_sequence;    /* or NULL, also where the engine does not tell */

	/* Why a call returned false. */
	struct error error;

	struct evbuffer *input;
	size_t scanned; /* bytes of input with no end of a line */
	size_t text_bytes;
	bool has_begun;
	size_t closed; /* parts; the next may be open */
	bool is_open;
	bool may_advance;
	json_int_t events;
};

/* usage is what is known before the reply. translation must outlive it. */
struct reply_translator *reply_translator_create(const struct translation *translation, uint64_t id,
                                                 int64_t created, struct reply_usage usage);
void reply_translator_destroy(struct reply_translator *reply); /* safe on NULL */

/* Each leaves what is to be sent in `output`, and is false for an engine's error or nonsense. */
bool reply_translator_add_events(struct reply_translator *reply, const void *data, size_t size);
bool reply_translator_add_whole(struct reply_translator *reply, const void *data, size_t size);
bool reply_translator_end(struct reply_translator *reply);

/* For the dialects. */

/* Takes over event, whose `type` names it. */
void reply_emit(struct reply_translator *reply, json_t *event);
/* The same for an event whose last member is the reply, to which the request's echo is added. */
void reply_emit_with_echo(struct reply_translator *reply, json_t *event);
json_t *reply_part_text(const struct reply_part *part);
/* A call's arguments as an object; an empty one if they were cut short. */
json_t *reply_part_arguments(const struct reply_part *part);
