#include "engine/answer.h"
#include "base/digest.h"
#include "engine/hook/protocol.h"
#include "http/reply.h"

#include <inttypes.h>
#include <time.h>

void answer_init(struct answer *answer, const struct request *request, const char *model,
                 size_t choice_count)
{
	answer->request = request;
	answer->model = model;
	answer->choices = xcalloc(choice_count, sizeof(*answer->choices));
	answer->choice_count = choice_count;
	for (size_t i = 0; i < choice_count; i++)
		answer->choices[i].unsent = delta_create();
	answer->created = time(NULL);
	snprintf(answer->id, sizeof(answer->id), "%s-%016" PRIx64 "%016" PRIx64,
	         request->chat ? "chatcmpl" : "cmpl", random_u64(), random_u64());
}

void answer_finish(struct answer *answer)
{
	for (size_t i = 0; i < answer->choice_count; i++)
		delta_destroy(answer->choices[i].unsent);
	free(answer->choices);
}

json_t *usage_json(struct usage usage)
{
	return json_pack("{s:i,s:i,s:i,s:{s:i}}", "prompt_tokens", (int)usage.prompt,
	                 "completion_tokens", (int)usage.completion, "total_tokens",
	                 (int)(usage.prompt + usage.completion), "prompt_tokens_details",
	                 "cached_tokens", (int)usage.cached);
}

/* usage may be NULL. */
static json_t *envelope(const struct answer *answer, json_t *choices, json_t *usage)
{
	const struct request *request = answer->request;
	const char *chat_object = request->stream ? "chat.completion.chunk" : "chat.completion";

	if (!usage && request->include_usage)
		usage = json_null();
	return json_pack("{s:s,s:s,s:I,s:o,s:o,s:o*}", "id", answer->id, "object",
	                 request->chat ? chat_object : "text_completion", "created",
	                 (json_int_t)answer->created, "model", json_lossy_text(answer->model),
	                 "choices", choices, "usage", usage);
}

static size_t count_characters(struct span text)
{
	size_t count = 0;

	for (size_t i = 0; i < text.size; i++)
		count += (text.bytes[i] & 0xc0) != 0x80;
	return count;
}

/* A completion has four parallel lists, where a chat has one of objects. */
static json_t *completion_logprobs(struct choice *choice)
{
	json_t *tokens = json_array(), *values = json_array();
	json_t *tops = json_array(), *offsets = json_array();
	json_t *item, *other;
	size_t i, rank;

	json_array_foreach (choice->unsent->logprobs, i, item) {
		json_t *top = json_object();

		json_array_foreach (json_object_get(item, "top_logprobs"), rank, other)
			json_object_set(top, json_string_value(json_object_get(other, "token")),
			                json_object_get(other, "logprob"));
		json_array_append(tokens, json_object_get(item, "token"));
		json_array_append(values, json_object_get(item, "logprob"));
		json_array_append_new(tops, top);
		json_array_append_new(offsets, json_integer((json_int_t)choice->sent_characters));
		choice->sent_characters +=
			count_characters(span_of(json_object_get(item, "token")));
	}
	return json_pack("{s:o,s:o,s:o,s:o}", "tokens", tokens, "token_logprobs", values,
	                 "top_logprobs", tops, "text_offset", offsets);
}

/* The server lists at least one alternative. */
static json_t *logprobs_json(const struct request *request, struct choice *choice)
{
	json_t *items = choice->unsent->logprobs;

	if (request->logprobs < 0)
		return NULL;
	for (size_t i = 0; request->logprobs == 0 && i < json_array_size(items); i++)
		json_array_clear(json_object_get(json_array_get(items, i), "top_logprobs"));
	return request->chat ? json_pack("{s:O}", "content", items) : completion_logprobs(choice);
}

/* Takes what the choice has yet to send. */
static json_t *take_choice(struct answer *answer, size_t index, const char *finish_reason)
{
	const struct request *request = answer->request;
	struct choice *choice = &answer->choices[index];
	const char *name = !request->chat ? "text" : request->stream ? "delta" : "message";
	json_t *content = request->chat
	                          ? json_pack("{s:s*}", "role", choice->begun ? NULL : "assistant")
	                          : delta_text(choice->unsent);

	if (request->chat)
		json_object_update_new(content, delta_message(choice->unsent, !request->stream));
	json_t *json =
		json_pack("{s:i,s:o,s:o?,s:s?}", "index", (int)index, name, content, "logprobs",
	                  logprobs_json(request, choice), "finish_reason", finish_reason);
	delta_destroy(choice->unsent);
	choice->unsent = delta_create();
	choice->begun = true;
	return json;
}

/* A stream need not carry its usage, and a whole reply does not show when it began. */
static void tell_prefill(const struct answer *answer)
{
	const struct prefill_timing *timing = &answer->timing;
	size_t cached = answer->prefill.cached;

	if (!answer->first_token)
		return;
	char *value =
		xformat("%zu %zu %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %zu %s",
	                answer->prefill.prompt, cached, clock_now() - answer->first_token,
	                timing->queue, timing->restore,
	                answer->first_token - answer->arrived - timing->queue - timing->restore,
	                cached / BLOCK_TOKENS, cached ? "hit" : timing->miss);
	http_set_header(answer->http, HEADER_PREFILL, value);
	free(value);
}

static void send_choice(struct answer *answer, size_t index, const char *finish_reason)
{
	if (!answer->begun) {
		tell_prefill(answer);
		http_stream_begin(answer->http, 200, HTTP_EVENTS);
	}
	answer->begun = true;
	http_stream_event(answer->http,
	                  envelope(answer,
	                           json_pack("[o]", take_choice(answer, index, finish_reason)),
	                           NULL));
}

void answer_add(struct answer *answer, size_t index, struct delta *delta, struct usage prefill)
{
	struct choice *choice = &answer->choices[index];

	if (!answer->first_token) {
		answer->first_token = clock_now();
		answer->prefill = prefill;
	}
	delta_append(choice->unsent, delta);
	if (answer->http && answer->request->stream &&
	    http_stream_backlog(answer->http) <= HTTP_BACKLOG_HIGH &&
	    (!choice->begun || !delta_is_empty(choice->unsent)))
		send_choice(answer, index, NULL);
}

static void end_stream(struct answer *answer, struct usage usage)
{
	static const char done[] = "data: [DONE]\n\n";

	for (size_t i = 0; i < answer->choice_count; i++) {
		if (!delta_is_empty(answer->choices[i].unsent))
			send_choice(answer, i, NULL);
		send_choice(answer, i, answer->choices[i].finish_reason);
	}
	if (answer->request->include_usage)
		http_stream_event(answer->http, envelope(answer, json_array(), usage_json(usage)));
	http_stream_write(answer->http, done, sizeof(done) - 1);
	http_stream_end(answer->http);
}

static void send_whole(struct answer *answer, struct usage usage)
{
	json_t *choices = json_array();

	for (size_t i = 0; i < answer->choice_count; i++)
		json_array_append_new(choices,
		                      take_choice(answer, i, answer->choices[i].finish_reason));
	tell_prefill(answer);
	http_reply_json(answer->http, 200, envelope(answer, choices, usage_json(usage)));
}

void answer_end(struct answer *answer, struct usage usage)
{
	if (answer->http && answer->request->stream)
		end_stream(answer, usage);
	else if (answer->http)
		send_whole(answer, usage);
	answer->http = NULL;
}

void answer_refuse(struct answer *answer, const struct refusal *refusal)
{
	if (!answer->http)
		return;
	unsigned status = refusal_status(refusal);
	json_t *error =
		http_error_json(status, refusal->code, *refusal->param ? refusal->param : NULL,
	                        refusal->error.message);

	if (answer->begun) {
		http_stream_event(answer->http, error);
		http_stream_end(answer->http);
	} else {
		http_reply_json(answer->http, status, error);
	}
	answer->http = NULL;
}
