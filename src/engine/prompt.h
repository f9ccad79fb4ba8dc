/* A request's tokens, as llama-server makes them. The calls block. */
#pragma once

#include "engine/request.h"

/* The ids are the caller's to free, whatever the result of the call that filled them. */
struct tokens {
	int32_t *ids;
	size_t count;
};

struct prompt {
	struct tokens tokens; /* up to the first image or sound */
	bool has_media;
	size_t text_bytes; /* that it came from; a token id counts as four, as for the router */
	size_t preamble;   /* tokens of tools and system text, where that is worth knowing; or 0 */
	size_t text_end;   /* of a chat, with the preamble: tokens before the last turn is closed */
};

/* Whether its length is the whole reply. Only a prefill tells how many tokens an image has. */
bool prompt_is_only_counted(const struct request *request, const struct prompt *prompt);
/* The request's prompt of this index. It is not empty, and leaves room in the context. */
bool prompt_prepare(const struct model *model, const struct request *request, size_t index,
                    struct prompt *prompt, struct refusal *refusal);
/* Applies the template to a chat's fields. */
bool prompt_render(const struct model *model, json_t *chat, struct prompt *prompt,
                   struct refusal *refusal);

/* Takes over the string. `framed` adds what the model puts around a text, such as BOS. */
bool tokens_of_text(const struct model *model, json_t *text, bool framed, struct tokens *tokens,
                    struct refusal *refusal);
size_t tokens_in_common(const struct tokens *one, const struct tokens *other);

/* For /completion: leaves exactly these tokens in the slot. `reuse` keeps those that it has. */
json_t *prefill_body(const struct model *model, unsigned slot, const int32_t *tokens, size_t count,
                     bool reuse);
