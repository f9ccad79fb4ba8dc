/*
 * An OpenAI completion or chat request, checked. llama-server gets only the fields that are listed
 * here, so no body can choose a slot, an adapter or a cache. No I/O.
 */
#pragma once

#include "engine/messages.h"

#define REQUEST_MAX_CHOICES 128 /* n, times the prompts of a completion */
#define REQUEST_MAX_LOGPROBS 20

struct request {
	bool chat, stream, include_usage, cache_prompt;
	bool warms;       /* later prompts will go on otherwise from the end of its text */
	bool counts_only; /* a reply with no choice, and only the prompt's usage, will do */
	int64_t max_tokens;
	int64_t n;
	int64_t seed;     /* -1 takes a random one */
	int64_t logprobs; /* alternatives to list for each token; -1 for no log-probabilities */
	bool splits_reasoning;
	bool is_plain; /* its reply is bare text, which a completion of its tokens could give too */

	json_t *settings;    /* for llama-server: all but the prompt */
	json_t *chat_fields; /* and what its template reads */
	struct messages messages;
	json_t *prompts; /* of a completion: each a string or a list of token ids */
};

/* Fills a request that is zero but for `chat`. Finish it whatever the result. */
bool request_parse(struct request *request, json_t *body, const struct model *model,
                   struct refusal *refusal);
void request_finish(struct request *request);

/*
 * A string or token ids, or a list of up to `most` of those, as a new list of them; or NULL with
 * a refusal. Control tokens in a string are recognised.
 */
json_t *request_read_prompts(const json_t *body, const char *name, size_t most,
                             const struct model *model, struct refusal *refusal);
