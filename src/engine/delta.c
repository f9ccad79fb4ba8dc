#include "engine/delta.h"
#include "http/json.h"

struct delta *delta_create(void)
{
	struct delta *delta = xmalloc(sizeof(*delta));

	*delta = (struct delta){evbuffer_new(), evbuffer_new(), .logprobs = json_array()};
	return delta;
}

void delta_destroy(struct delta *delta)
{
	if (!delta)
		return;
	for (size_t i = 0; i < delta->call_count; i++) {
		json_decref(delta->calls[i].head);
		evbuffer_free(delta->calls[i].arguments);
	}
	free(delta->calls);
	evbuffer_free(delta->content);
	evbuffer_free(delta->reasoning);
	json_decref(delta->logprobs);
	free(delta);
}

bool delta_is_empty(const struct delta *delta)
{
	return !evbuffer_get_length(delta->content) && !evbuffer_get_length(delta->reasoning) &&
	       !delta->call_count && !json_array_size(delta->logprobs);
}

static void add_string(struct evbuffer *buffer, const json_t *string)
{
	if (json_string_length(string) > 0)
		evbuffer_add(buffer, json_string_value(string), json_string_length(string));
}

/* A copy, since moving would keep an allocation for each token. */
static void add_buffer(struct evbuffer *buffer, struct evbuffer *more)
{
	if (evbuffer_get_length(more) > 0)
		evbuffer_add(buffer, evbuffer_pullup(more, -1), evbuffer_get_length(more));
}

/* The call with the piece's index, which takes from the piece what it lacks. */
static struct tool_call *merge_call(struct delta *delta, const json_t *piece)
{
	const json_t *index = json_object_get(piece, "index");
	size_t at = delta->call_count;

	while (at > 0 && !json_equal(json_object_get(delta->calls[at - 1].head, "index"), index))
		at--;
	if (at == 0) {
		at = ++delta->call_count;
		delta->calls = xreallocarray(delta->calls, at, sizeof(*delta->calls));
		delta->calls[at - 1] =
			(struct tool_call){json_pack("{s:{}}", "function"), evbuffer_new()};
	}
	struct tool_call *call = &delta->calls[at - 1];
	json_object_update_missing(call->head, (json_t *)piece);
	json_object_update_missing(json_object_get(call->head, "function"),
	                           json_object_get(piece, "function"));
	return call;
}

void delta_add_choice(struct delta *delta, const json_t *choice)
{
	const json_t *message = json_object_get(choice, "delta");
	const json_t *calls = json_object_get(message, "tool_calls");

	add_string(delta->content, json_object_get(choice, "text"));
	add_string(delta->content, json_object_get(message, "content"));
	add_string(delta->reasoning, json_object_get(message, "reasoning_content"));
	for (size_t i = 0; i < json_array_size(calls); i++) {
		const json_t *piece = json_array_get(calls, i);

		add_string(merge_call(delta, piece)->arguments,
		           json_object_get(json_object_get(piece, "function"), "arguments"));
	}
	json_array_extend(delta->logprobs,
	                  json_object_get(json_object_get(choice, "logprobs"), "content"));
}

void delta_append(struct delta *delta, struct delta *more)
{
	add_buffer(delta->content, more->content);
	add_buffer(delta->reasoning, more->reasoning);
	for (size_t i = 0; i < more->call_count; i++)
		add_buffer(merge_call(delta, more->calls[i].head)->arguments,
		           more->calls[i].arguments);
	json_array_extend(delta->logprobs, more->logprobs);
	delta_destroy(more);
}

static json_t *string_of(struct evbuffer *buffer)
{
	size_t size = evbuffer_get_length(buffer);

	return json_lossy_string(size ? (char *)evbuffer_pullup(buffer, -1) : "", size);
}

json_t *delta_text(const struct delta *delta)
{
	return string_of(delta->content);
}

json_t *delta_message(const struct delta *delta, bool whole)
{
	bool only_calls = whole && delta->call_count && !evbuffer_get_length(delta->content);
	json_t *calls = delta->call_count ? json_array() : NULL;

	for (size_t i = 0; i < delta->call_count; i++) {
		json_t *call = json_deep_copy(delta->calls[i].head);

		json_object_set_new(json_object_get(call, "function"), "arguments",
		                    string_of(delta->calls[i].arguments));
		if (whole)
			json_object_del(call, "index");
		json_array_append_new(calls, call);
	}
	return json_pack("{s:o?,s:o*,s:o*}", "content", only_calls ? NULL : delta_text(delta),
	                 "reasoning_content",
	                 evbuffer_get_length(delta->reasoning) ? string_of(delta->reasoning) : NULL,
	                 "tool_calls", calls);
}
