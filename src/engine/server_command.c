#include "engine/server_command.h"
#include "base/file.h"
#include "base/text.h"
#include "engine/hook/protocol.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define SPARE_HTTP_THREADS 8

/* No cache but the store, no state that is rewound, and nothing but the API. */
static const char isolation[] =
	"--kv-unified --cache-ram 0 --ctx-checkpoints 0 --fit off --offline --no-webui "
	"--no-prefill-assistant --log-prefix --log-colors off";

/* OpenAI's defaults, with the temperature before top_p and min_p. */
static const char usual_sampling[] =
	"--temp 1 --top-k 0 --top-p 1 --min-p 0 --repeat-penalty 1 --xtc-probability 0 "
	"--mirostat 0 --samplers penalties;dry;top_n_sigma;top_k;temperature;typ_p;top_p;min_p;xtc";

static void add_flags(struct words *argv, const char *flags)
{
	words_add_command(argv, flags, &(struct error){""});
}

PRINTF(3, 4) static void add(struct words *argv, const char *flag, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	words_add(argv, xstrdup(flag));
	words_add(argv, xvformat(format, arguments));
	va_end(arguments);
}

/* Besides the requests' own tokens: a block for the scratch slot, and one that each import trims.
 */
static uint64_t cache_cells(const struct model *model)
{
	return model->plan.kv_tokens + (model->options->slots + 1) * BLOCK_TOKENS;
}

static void add_sizes(struct words *argv, const struct model *model)
{
	const struct options *options = model->options;

	add(argv, "--parallel", "%" PRIu64, options->slots + (model->gguf->task == GGUF_GENERATE));
	add(argv, "--ctx-size", "%" PRIu64, cache_cells(model));
	add(argv, "--batch-size", "%" PRIu64, model->plan.batch_tokens);
	add(argv, "--ubatch-size", "%" PRIu64, model->plan.batch_tokens);
	add(argv, "--threads", "%" PRIu64, options->threads);
	add(argv, "--threads-http", "%" PRIu64, 2 * options->slots + SPARE_HTTP_THREADS);
	add(argv, "--gpu-layers", "%s", options->gpu_layers);
	add(argv, "--flash-attn", "%s", options->flash_attention);
	add(argv, "--cache-type-k", "%s", options->cache_type);
	add(argv, "--cache-type-v", "%s", options->cache_type);
}

/*
 * The server holds a request to the trained context, and LongRoPE picks its factors by the size of
 * the whole cache. Both must go by the context of one request.
 */
static void add_context(struct words *argv, const struct model *model)
{
	const struct gguf_model *gguf = model->gguf;
	uint64_t original = gguf->original_context ? gguf->original_context : gguf->trained_context;

	if (gguf->learned_positions)
		return;
	if (gguf->long_rope && !model_extends_rope(model))
		original = 2 * cache_cells(model) + 256; /* the server rounds the cache up */
	add(argv, "--override-kv",
	    "%s.context_length=int:%" PRIu64
	    ",%s.rope.scaling.original_context_length=int:%" PRIu64,
	    gguf->architecture, model->plan.context, gguf->architecture, original);
}

/* The flag's syntax has no room for a comma or a colon in a path, so it gets links. */
static bool add_adapters(struct words *argv, const struct options *options, const char *directory,
                         struct error *error)
{
	struct words adapters = {0};
	bool linked = true;

	for (size_t i = 0; i < options->adapters.count && linked; i++) {
		char *target = realpath(options->adapters.items[i], NULL);
		char *link = xformat("%s/adapter-%zu.gguf", directory, i + 1);

		unlink(link);
		linked = (target && symlink(target, link) == 0) ||
		         fail(error, "cannot load the adapter %s: %m", options->adapters.items[i]);
		words_add(&adapters, xformat("%s:%.9g", link, options->adapter_scales[i]));
		free(target);
		free(link);
	}
	if (adapters.count > 0) {
		words_add(argv, xstrdup("--lora-scaled"));
		words_add(argv, words_join(adapters.items, adapters.count, ","));
	}
	words_finish(&adapters);
	return linked;
}

/* Of llama.cpp's named templates only chatml exists as Jinja, which tools need. */
static bool add_template(struct words *argv, const struct model *model, const char *directory,
                         struct error *error)
{
	const char *template = model->has_template ? model->options->chat_template : "chatml";

	if (!template)
		return true;
	if (text_is_token(template)) {
		if (strcasecmp(template, "chatml") != 0)
			add_flags(argv, "--no-jinja");
		add(argv, "--chat-template", "%s", template);
		text_lower(argv->items[argv->count - 1]);
		return true;
	}
	add(argv, "--chat-template-file", "%s/template.jinja", directory);
	return file_replace(argv->items[argv->count - 1], template, strlen(template), error);
}

static void add_task(struct words *argv, const struct model *model)
{
	if (model->gguf->task == GGUF_RERANK)
		add_flags(argv, "--reranking");
	else if (model->gguf->task == GGUF_EMBED)
		add_flags(argv, model->gguf->has_pooling ? "--embeddings"
		                                         : "--embeddings --pooling mean");
	if (!model->options->model_sampling)
		add_flags(argv, usual_sampling);
	if (model->projector)
		add(argv, "--mmproj", "%s", model->projector);
}

bool server_command_build(struct words *argv, const char *program, const struct model *model,
                          const char *directory, struct error *error)
{
	const struct words *extra = &model->options->server_args;

	words_add(argv, xstrdup(program));
	add(argv, "--model", "%s", model->gguf->path);
	add(argv, "--host", "%s/" SERVER_SOCKET, directory);
	add(argv, "--slot-save-path", "%s/", directory);
	add_flags(argv, isolation);
	add_sizes(argv, model);
	add_context(argv, model);
	add_task(argv, model);
	if (!add_adapters(argv, model->options, directory, error) ||
	    !add_template(argv, model, directory, error))
		return false;
	for (size_t i = 0; i < extra->count; i++)
		words_add(argv, xstrdup(extra->items[i]));
	return true;
}
