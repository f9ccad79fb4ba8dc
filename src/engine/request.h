/* The fields of an OpenAI completion or chat request, checked. */
#pragma once

#include "engine/output.h"
#include "http/json.h"

#define REQUEST_MAX_STOPS 64
#define REQUEST_MAX_STOP_BYTES 1024
#define REQUEST_MAX_BIASES 1024
#define REQUEST_MAX_MESSAGES 65536

/* Why a request gets status 400. */
struct refusal {
	const char *code;
	char param[64]; /* empty for none */
	struct error error;
};

struct bias {
	int32_t token;
	float amount;
};

struct sampling {
	double temperature, top_p, min_p;
	double frequency_penalty, presence_penalty, repetition_penalty;
	int64_t top_k; /* 0 or less keeps every token */
	int64_t seed;  /* -1 takes a random one */
	bool ignore_eos;
	struct bias *biases;
	size_t bias_count;
};

struct message {
	const char *role;
	char *text; /* valid UTF-8, which may hold NULs */
	size_t size;
};

struct request {
	bool chat, stream, include_usage, cache_prompt;
	int64_t max_tokens;
	struct sampling sampling;
	struct span stops[REQUEST_MAX_STOPS];
	size_t stop_count;
	json_t *stop_json; /* owns the stops' bytes */

	struct message *messages; /* a chat's, or the one text of a completion */
	size_t message_count;
	int32_t *ids; /* in place of that text */
	size_t id_count;
};

/* Fills a request that is zero but for `chat`. Finish it whatever the result. */
bool request_parse(struct request *request, json_t *body, int32_t vocabulary_size,
                   struct refusal *refusal);
/* Frees the messages and ids. */
void request_drop_prompt(struct request *request);
void request_finish(struct request *request);

void refusal_format(struct refusal *refusal, const char *code, const char *param,
                    const char *format, ...) PRINTF(4, 5);
#define refuse(...) (refusal_format(__VA_ARGS__), false)
