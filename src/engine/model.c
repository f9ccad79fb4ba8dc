#include "engine/model.h"
#include "base/host.h"
#include "engine/hook_client.h"
#include "engine/prompt.h"
#include "engine/reasoning.h"
#include "engine/server_call.h"
#include "llama/server_args.h"

#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define USUAL_MEDIA_MARKER "<__media__>"

static uint64_t file_bytes(const char *path)
{
	struct stat status;

	return path && stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

static bool find_projector(struct model *model, struct error *error)
{
	const char *chosen = model->options->projector;

	if (!chosen && model->gguf->task == GGUF_GENERATE)
		model->projector = gguf_find_projector(model->gguf);
	if (!chosen || strcasecmp(chosen, "none") == 0)
		return true;
	model->projector = xstrdup(chosen);
	return gguf_check_projector(chosen, error);
}

static void plan_memory(struct model *model, uint64_t allowance)
{
	const struct options *options = model->options;
	struct memory_request request = {
		.slots = options->slots,
		.context = options->context,
		.kv_tokens = options->kv_tokens,
		.own_context = options->own_context,
		.cache_type = options->cache_type,
		.extra_bytes = file_bytes(model->projector),
	};

	for (size_t i = 0; i < options->adapters.count; i++)
		request.extra_bytes += file_bytes(options->adapters.items[i]);
	if (!allowance)
		allowance = memory_plan(model->gguf, &request, 0).bytes + ram_measure("").total / 4;
	model->plan = memory_plan(model->gguf, &request, allowance);
}

bool model_open(struct model *model, const struct options *options, uint64_t allowance,
                struct error *error)
{
	const struct gguf_model *gguf = model->gguf = gguf_model_open(options->model, error);

	model->options = options;
	if (!gguf || !find_projector(model, error))
		return false;
	for (size_t i = 0; i < options->adapters.count; i++)
		if (!gguf_check_adapter(options->adapters.items[i], error))
			return false;
	if (!gguf_check_context(gguf, options->context, error))
		return false;
	for (size_t i = 0; i < gguf->token_count; i++)
		model->longest_token = MAX(model->longest_token, gguf->tokens[i].size);
	model->has_template = gguf->has_chat_template || options->chat_template ||
	                      server_args_have(&options->server_args, "--chat-template-file");
	plan_memory(model, allowance);
	return true;
}

static void forget_probe(struct model *model)
{
	free(model->build);
	free(model->media_marker);
	escapes_finish(&model->escapes);
}

void model_finish(struct model *model)
{
	forget_probe(model);
	free(model->projector);
	gguf_model_close(model->gguf);
}

static void list_controls(struct model *model, const struct hook_memory *shared)
{
	const struct gguf_model *gguf = model->gguf;
	size_t listed = shared ? shared->control_count : 0;
	struct span *texts = xcalloc(gguf->token_count + 1, sizeof(*texts));
	size_t count = 0;

	for (size_t token = 0, next = 0; token < gguf->token_count; token++) {
		bool is_listed = next < listed && (size_t)shared->controls[next] == token;

		next += is_listed;
		if (is_listed || gguf->tokens[token].control)
			texts[count++] =
				(struct span){gguf->tokens[token].text, gguf->tokens[token].size};
	}
	escapes_init(&model->escapes, texts, count, shared != NULL);
	free(texts);
}

static void find_reasoning(struct model *model, const char *template)
{
	if (server_args_have(&model->options->server_args, "--reasoning-format"))
		return;
	for (size_t i = 0; i < model->gguf->token_count; i++) {
		const struct gguf_token *token = &model->gguf->tokens[i];

		if (!reasoning_opens_with((struct span){token->text, token->size}))
			continue;
		model->marks_reasoning = true;
		model->hides_reasoning |= token->control && !memmem(template, strlen(template),
		                                                    token->text, token->size);
	}
}

static const char *text_or(const json_t *object, const char *name, const char *fallback)
{
	const char *text = json_string_value(json_object_get(object, name));

	return text ? text : fallback;
}

static void read_properties(struct model *model, const json_t *properties)
{
	const json_t *modalities = json_object_get(properties, "modalities");

	model->build = xstrdup(text_or(properties, "build_info", "unknown"));
	model->media_marker = xstrdup(text_or(properties, "media_marker", USUAL_MEDIA_MARKER));
	model->sees = json_is_true(json_object_get(modalities, "vision"));
	model->hears = json_is_true(json_object_get(modalities, "audio"));
	find_reasoning(model, text_or(properties, "chat_template", ""));
}

static bool probe_tokenizer(struct model *model, struct refusal *refusal)
{
	struct tokens bare = {0}, framed = {0};
	bool probed = tokens_of_text(model, json_string("a"), false, &bare, refusal) &&
	              tokens_of_text(model, json_string("a"), true, &framed, refusal);

	model->plain_token = bare.count ? bare.ids[bare.count - 1] : 0;
	model->bos_token = bare.count && framed.count > bare.count && framed.ids[0] != bare.ids[0]
	                           ? framed.ids[0]
	                           : -1;
	free(bare.ids);
	free(framed.ids);
	return probed;
}

/* A template may open the reply with tokens, such as <think>, that it leaves out of past turns. */
static void probe_template(struct model *model)
{
	static const char turn[] = "{s:s,s:s}";
	json_t *question = json_pack(turn, "role", "user", "content", "a");
	json_t *answer = json_pack(turn, "role", "assistant", "content", "b");
	json_t *first = json_pack("{s:[O]}", "messages", question);
	json_t *second = json_pack("{s:[O,o,O]}", "messages", question, answer, question);
	struct prompt one = {0}, two = {0};
	struct refusal ignored;

	if (prompt_render(model, first, &one, &ignored) &&
	    prompt_render(model, second, &two, &ignored)) {
		model->volatile_tail =
			one.tokens.count - tokens_in_common(&one.tokens, &two.tokens);
		/* The second has two more turns. Half of their mean leaves room for turns that are
		 * merged. */
		model->turn_tokens =
			(MAX(two.tokens.count, one.tokens.count) - one.tokens.count) / 4;
	}
	free(one.tokens.ids);
	free(two.tokens.ids);
	json_decref(first);
	json_decref(second);
	json_decref(question);
}

bool model_probe(struct model *model, struct hook *hook, struct error *error)
{
	struct refusal refusal;
	json_t *properties = server_ask(model->socket, "/props", NULL, &refusal);

	if (!properties || !probe_tokenizer(model, &refusal)) {
		json_decref(properties);
		return fail(error, "llama-server does not answer as expected: %s",
		            refusal.error.message);
	}
	forget_probe(model);
	read_properties(model, properties);
	json_decref(properties);
	list_controls(model, hook && hook->shared->attached ? hook->shared : NULL);
	if (model->has_template && model->gguf->task == GGUF_GENERATE)
		probe_template(model);
	return true;
}

bool model_extends_rope(const struct model *model)
{
	return model->gguf->long_rope && model->plan.context > model->gguf->original_context;
}

bool model_speculates(const struct model *model)
{
	const struct words *args = &model->options->server_args;

	return server_args_have(args, "--spec-") || server_args_have(args, "--model-draft") ||
	       server_args_have(args, "-md") || getenv("LLAMA_ARG_SPEC_TYPE") ||
	       getenv("LLAMA_ARG_SPEC_DRAFT_MODEL");
}
