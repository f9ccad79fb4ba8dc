/* Builds the chat completion request that stands for a request of another API. No I/O. */
#pragma once

#include "frontend/translate/dialect.h"

#define TOO_LONG_CODE "context_length_exceeded"

struct translation {
	const struct dialect *dialect;
	json_t *chat; /* the result, which its user may take */
	bool streams;

	/* For the reply. */
	json_t *model;
	/* An object of the fields that a reply repeats, or NULL. Parsed, it could be 80 times as
	 * large. */
	char *echo;
	json_t *tools; /* by their name in the chat: those that the client knows by another */

	/* Why it was refused. */
	const char *code;
	char param[96];
	struct error error;

	json_t *messages;    /* of chat */
	json_t *tool_images; /* that wait for the last of a run of tool results */
	bool joins_user; /* the last message is one of the user's that the client did not write */
};

/* False, with code, param and error set, for a request that cannot be served. */
bool translation_read(struct translation *translation, const struct dialect *dialect,
                      json_t *request);
void translation_finish(struct translation *translation); /* safe on a zeroed one */

/* The rest is for the dialects. */

/* NULL for a member that is absent or null. */
json_t *member(const json_t *object, const char *name);
bool is_word(const json_t *value, const char *word);
const char *type_name(const json_t *object); /* its `type`, or "" */

/* Names the field that the next refusal is about. */
void translation_at(struct translation *translation, const char *format, ...) PRINTF(2, 3);
/* Both are false. The message follows the field's name. */
bool translation_invalid(struct translation *translation, const char *format, ...) PRINTF(2, 3);
bool translation_unsupported(struct translation *translation, const char *format, ...) PRINTF(2, 3);
/* Refuses the first of these fields, up to a NULL, that asks for anything. */
bool translation_refuse_state(struct translation *translation, const json_t *request,
                              const char *const *fields);

/* The code that the API's clients know for an engine's error. */
const char *error_code_for(unsigned status, const char *code, const char *message);
/* A call's arguments, as a chat has them. */
json_t *arguments_text(const json_t *arguments);

/* Copies a member that is there. */
void translation_copy(struct translation *translation, const char *name, json_t *value);
json_t *text_part(json_t *text);
json_t *image_part(json_t *url); /* takes over url */

/* These take over parts, a list of chat content parts. */
void translation_add_message(struct translation *translation, const char *role, json_t *parts);
void translation_add_result(struct translation *translation, json_t *call_id, json_t *parts);
/* These, and a message of the assistant, all go to one message until another role speaks. */
void translation_add_reasoning(struct translation *translation, json_t *text);
/* Takes over name and arguments. */
void translation_add_call(struct translation *translation, json_t *id, json_t *name,
                          json_t *arguments);

/* Takes over name. tool is the client's, for its other fields. parameters may be NULL. */
void translation_add_tool(struct translation *translation, json_t *name, const json_t *tool,
                          json_t *parameters);
void translation_force_tool(struct translation *translation, json_t *name);
bool translation_set_schema(struct translation *translation, const json_t *format);
