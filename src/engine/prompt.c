#include "engine/prompt.h"
#include "engine/fields.h"
#include "engine/hook_client.h"
#include "engine/server_call.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#define MAX_ID_BYTES 8 /* in JSON, with its comma */
#define MIN_REPLY_BYTES (64 * KIB)
#define CERTAIN_BIAS 1000.0

static const char *param_of(const struct request *request)
{
	return request->chat ? "messages" : "prompt";
}

static bool check_length(const struct model *model, const char *bound, size_t count,
                         struct refusal *refusal)
{
	return count < model->plan.context ||
	       refuse(refusal, TOO_LONG, "",
	              "this model's maximum context length is %" PRIu64
	              " tokens, the reply included, and the prompt has %s%zu; shorten it, or give "
	              "the model a larger --context",
	              model->plan.context, bound, count);
}

static bool check_bytes(const struct model *model, size_t size, struct refusal *refusal)
{
	return check_length(model, "at least ", size / MAX(model->longest_token, 1), refusal);
}

static void read_ids(const json_t *list, struct tokens *tokens)
{
	tokens->count = json_array_size(list);
	tokens->ids = xcalloc(tokens->count + 1, sizeof(*tokens->ids));
	for (size_t i = 0; i < tokens->count; i++)
		tokens->ids[i] = (int32_t)json_integer_value(json_array_get(list, i));
}

bool tokens_of_text(const struct model *model, json_t *text, bool framed, struct tokens *tokens,
                    struct refusal *refusal)
{
	size_t limit = MAX(model->plan.context * MAX_ID_BYTES, MIN_REPLY_BYTES);
	json_t *body = json_pack("{s:o,s:b}", "content", text, "add_special", framed);
	json_t *reply = server_ask_within(model->socket, "/tokenize", body, limit, refusal);

	if (!reply && strcmp(refusal->code, TOO_LONG) == 0)
		return check_length(model, "at least ", limit / MAX_ID_BYTES, refusal);
	if (!reply)
		return false;
	read_ids(json_object_get(reply, "tokens"), tokens);
	json_decref(reply);
	return true;
}

size_t tokens_in_common(const struct tokens *one, const struct tokens *other)
{
	size_t count = 0;

	while (count < MIN(one->count, other->count) && one->ids[count] == other->ids[count])
		count++;
	return count;
}

bool prompt_render(const struct model *model, json_t *chat, struct prompt *prompt,
                   struct refusal *refusal)
{
	json_t *reply = server_ask(model->socket, "/apply-template", json_incref(chat), refusal);
	struct span text = span_of(json_object_get(reply, "prompt"));

	if (!text.bytes) {
		json_decref(reply);
		return reply &&
		       refuse(refusal, ENGINE_ERROR, "", "llama-server rendered no prompt");
	}
	const char *media = model->projector ? memmem(text.bytes, text.size, model->media_marker,
	                                              strlen(model->media_marker))
	                                     : NULL;
	size_t size = media ? (size_t)(media - text.bytes) : text.size;

	prompt->has_media = media != NULL;
	prompt->text_bytes = size;
	bool done = check_bytes(model, size, refusal) &&
	            tokens_of_text(model, json_stringn_nocheck(text.bytes, size), true,
	                           &prompt->tokens, refusal);
	json_decref(reply);
	return done;
}

static size_t tokens_in_common_at_end(const struct tokens *one, const struct tokens *other)
{
	size_t count = 0;

	while (count < MIN(one->count, other->count) &&
	       one->ids[one->count - 1 - count] == other->ids[other->count - 1 - count])
		count++;
	return count;
}

/*
 * Where state cannot be rewound, other conversations can resume only at a snapshot. They part from
 * this one after the tools and the system text, so a first turn finds that place.
 */
static void find_preamble(const struct model *model, const struct request *request,
                          struct prompt *whole)
{
	const json_t *messages = request->messages.list;
	json_t *chat = json_copy(request->chat_fields);
	json_t *opening = json_array();
	struct prompt other = {0};
	struct refusal ignored;
	size_t index = 0;

	json_object_set_new(chat, "messages", opening);
	while (is_text(field(json_array_get(messages, index), "role"), "system"))
		json_array_append(opening, json_array_get(messages, index++));
	json_array_append_new(opening, json_pack("{s:s,s:s}", "role", "user", "content", "?"));
	bool is_first_turn = index + 1 == json_array_size(messages);
	if ((request->warms || (is_first_turn && (index > 0 || field(chat, "tools")))) &&
	    prompt_render(model, chat, &other, &ignored)) {
		whole->preamble = tokens_in_common(&whole->tokens, &other.tokens);
		if (!whole->has_media)
			whole->text_end -= tokens_in_common_at_end(&whole->tokens, &other.tokens);
	}
	free(other.tokens.ids);
	json_decref(chat);
}

static bool prepare_chat(const struct model *model, const struct request *request,
                         struct prompt *prompt, struct refusal *refusal)
{
	if (!model->has_template)
		return refuse(refusal, "unsupported_chat_template", "",
		              "this model has no chat template that llama-server can read; add it "
		              "with --chat-template (such as chatml or llama3), or use "
		              "/v1/completions");
	/* Rendering takes longer than in proportion to the messages, so too many are not tried. */
	size_t least = json_array_size(request->messages.list) * model->turn_tokens;
	if (!check_length(model, "at least ", MIN(least, model->plan.context), refusal))
		return false;
	if (!prompt_render(model, request->chat_fields, prompt, refusal)) {
		/* The server takes a template's objection to the messages for its own fault. */
		if (refusal->from_server)
			refusal->code = INVALID;
		return false;
	}
	prompt->has_media |= request->messages.media_count > 0;
	prompt->text_end = prompt->tokens.count;
	if (model->hook && hook_needs_snapshots(model->hook) && request->cache_prompt)
		find_preamble(model, request, prompt);
	return true;
}

static bool prepare_completion(const struct model *model, json_t *given, struct prompt *prompt,
                               struct refusal *refusal)
{
	struct tokens *tokens = &prompt->tokens;

	prompt->text_bytes = json_string_length(given) + json_array_size(given) * sizeof(int32_t);
	if (json_is_array(given)) {
		read_ids(given, tokens);
		return true;
	}
	if (!check_bytes(model, prompt->text_bytes, refusal) ||
	    !tokens_of_text(model, json_incref(given), true, tokens, refusal))
		return false;
	/* A client that applies a template of its own spells BOS too. */
	if (tokens->count > 1 && tokens->ids[0] == model->bos_token &&
	    tokens->ids[1] == model->bos_token)
		memmove(tokens->ids, tokens->ids + 1, --tokens->count * sizeof(*tokens->ids));
	return true;
}

bool prompt_is_only_counted(const struct request *request, const struct prompt *prompt)
{
	return request->counts_only && request->chat && !request->stream && !prompt->has_media;
}

bool prompt_prepare(const struct model *model, const struct request *request, size_t index,
                    struct prompt *prompt, struct refusal *refusal)
{
	bool valid = request->chat
	                     ? prepare_chat(model, request, prompt, refusal)
	                     : prepare_completion(model, json_array_get(request->prompts, index),
	                                          prompt, refusal);

	if (valid && prompt->tokens.count == 0 && !prompt->has_media)
		valid = refuse(refusal, INVALID, "", "'%s' has no tokens", param_of(request));
	/* A client counts tokens to learn whether they fit. */
	if (valid && prompt_is_only_counted(request, prompt))
		return true;
	if (valid && check_length(model, "", prompt->tokens.count, refusal))
		return true;
	snprintf(refusal->param, sizeof(refusal->param), "%s", param_of(request));
	return false;
}

/* The server samples a token all the same, and some builds fail on one that is half a character. */
json_t *prefill_body(const struct model *model, unsigned slot, const int32_t *tokens, size_t count,
                     bool reuse)
{
	return json_pack("{s:o,s:i,s:b,s:i,s:i,s:i,s:[[i,f]]}", "prompt",
	                 tokens_json(tokens, count), "id_slot", (int)slot, "cache_prompt", reuse,
	                 "n_predict", 1, "temperature", 0, "seed", 0, "logit_bias",
	                 model->plain_token, CERTAIN_BIAS);
}
