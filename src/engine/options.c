#include "engine/options.h"
#include "base/host.h"
#include "base/text.h"
#include "llama/memory_plan.h"
#include "llama/server_args.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#define MAX_THREADS 512
#define FLASH_VARIABLE "LLAMA_ARG_FLASH_ATTN"

#define FLAG(flag_name, flag_kind, field)                                                          \
	.name = (flag_name), .kind = (flag_kind), .offset = offsetof(struct options, field)

static const struct flag flags[] = {
	{FLAG("socket", FLAG_TEXT, socket), .help = "Unix socket to serve on, once loaded"},
	{FLAG("name", FLAG_TEXT, name), .help = "Model name in replies", .fallback = "model"},
	{FLAG("model", FLAG_TEXT, model), .help = "A GGUF, or a directory with one model"},
	{FLAG("revision", FLAG_TEXT, revision), .help = "Digest of the model and adapters"},
	{FLAG("cache-url", FLAG_TEXT, cache_url), .help = "The worker that keeps the blocks"},
	{FLAG("llama-server", FLAG_TEXT, llama_server), .variable = "KVYARD_LLAMA_SERVER",
         .help = "The llama-server to run (default: the one on PATH, or else kvyard's)"},
	{FLAG("engine-arg", FLAG_LIST, engine_args), .help = "A further flag for llama-server"},
	{FLAG("adapter", FLAG_LIST, adapters), .help = "A LoRA adapter, as a GGUF"},
	{FLAG("adapter-scale", FLAG_LIST, scales), .help = "The scale of each adapter, in order"},
	{FLAG("mmproj", FLAG_TEXT, projector),
         .help = "A multimodal projector, or none (default: one beside the model)"},
	{FLAG("allow-media-urls", FLAG_SWITCH, allow_media_urls),
         .help = "Fetch the images that requests name by URL"},
	{FLAG("context", FLAG_COUNT, context), .max = ENGINE_MAX_CONTEXT,
         .help = "Tokens of one request (default: the model's, up to 8192)"},
	{FLAG("own-context", FLAG_SWITCH, own_context), .variable = "KVYARD_ENGINE_OWN_CONTEXT",
         .help = "Let that default pass 8192, as far as the memory goes"},
	{FLAG("kv-tokens", FLAG_COUNT, kv_tokens),
         .help = "Tokens of all running requests together (default: by memory)"},
	{FLAG("memory", FLAG_SIZE, memory), .variable = "KVYARD_ENGINE_MEMORY",
         .help = "For weights, KV and buffers (default: the least, and a quarter of RAM)"},
	{FLAG("cache-type", FLAG_TEXT, given_cache_type), .fallback = "f16",
         .help = "The type of the KV, such as q8_0"},
	{FLAG("slots", FLAG_COUNT, slots), .fallback = "4", .min = 1, .max = ENGINE_MAX_SLOTS,
         .help = "Requests that run at once"},
	{FLAG("threads", FLAG_COUNT, threads), .max = MAX_THREADS,
         .help = "CPU threads (default: one a core)"},
	{FLAG("gpu-layers", FLAG_TEXT, gpu_layers), .fallback = "all",
         .help = "Layers to keep on GPUs: a number, or all"},
	{FLAG("flash-attn", FLAG_TEXT, flash_attention), .fallback = "auto",
         .variable = FLASH_VARIABLE, .help = "Flash attention: on, off or auto"},
	{FLAG("chat-template", FLAG_TEXT, chat_template),
         .help = "Jinja, or the name of one of llama.cpp's templates, in place of the model's"},
	{FLAG("sampling", FLAG_TEXT, sampling),
         .help = "Defaults for requests: model, or a JSON object (default: OpenAI's)"},
	{FLAG("devices", FLAG_SWITCH, devices), .help = "List what llama-server can compute on"},
	{FLAG("help", FLAG_SWITCH, help), .help = "Show this"},
	{0},
};

static bool read_scales(struct options *options, struct error *error)
{
	size_t count = options->scales.count;

	if (count > 0 && count != options->adapters.count)
		return fail(error, "give one --adapter-scale for each --adapter, or none");
	for (size_t i = 0; i < options->adapters.count; i++) {
		const char *text = count ? options->scales.items[i] : "1";
		char *end;

		options->adapter_scales[i] = strtof(text, &end);
		if (end == text || *end || !isfinite(options->adapter_scales[i]))
			return fail(error, "--adapter-scale: '%s' is not a number", text);
	}
	return true;
}

static bool read_gpu_layers(struct options *options, struct error *error)
{
	const char *text = options->gpu_layers;
	char *end;
	long count = strtol(text, &end, 10);

	if (strcasecmp(text, "all") == 0 || (count == -1 && !*end))
		options->gpu_layers = "all";
	else if (end == text || *end || count < 0 || count > INT32_MAX)
		return fail(error, "--gpu-layers: '%s' is neither a number nor 'all'", text);
	return true;
}

static bool read_flash_attention(struct options *options, struct error *error)
{
	static const char *const choices[] = {"auto", "on", "off"};

	for (size_t i = 0; i < COUNT_OF(choices); i++) {
		if (strcasecmp(options->flash_attention, choices[i]) == 0) {
			options->flash_attention = choices[i];
			/* llama-server gets it as a flag, in the spelling that it knows. */
			unsetenv(FLASH_VARIABLE);
			return true;
		}
	}
	return fail(error, "--flash-attn (" FLASH_VARIABLE "): '%s' is not on, off or auto",
	            options->flash_attention);
}

static bool read_sampling(struct options *options, struct error *error)
{
	options->model_sampling = options->sampling && strcasecmp(options->sampling, "model") == 0;
	if (!options->sampling || options->model_sampling)
		return true;
	options->request_defaults = json_loads(options->sampling, 0, NULL);
	return json_is_object(options->request_defaults) ||
	       fail(error, "--sampling must be 'model' or a JSON object");
}

bool options_read(struct options *options, int argc, char **argv, struct error *error)
{
	int operand;

	if (!flags_parse(&(struct flag_set){flags, options}, 1, 0, argc, argv, &operand, error))
		return false;
	if (options->help || options->devices)
		return true;
	if (operand < argc || !options->socket || !options->model)
		return fail(error, "give --socket and --model, and no operands; see --help");
	if (options->cache_url && !(options->revision && *options->revision))
		return fail(error,
		            "--cache-url needs --revision, which tells models' blocks apart");
	if (!options->threads)
		options->threads = cores_measure("");
	snprintf(options->cache_type, sizeof(options->cache_type), "%s", options->given_cache_type);
	return read_scales(options, error) && read_gpu_layers(options, error) &&
	       read_flash_attention(options, error) && read_sampling(options, error) &&
	       cache_type_check(text_lower(options->cache_type), error) &&
	       server_args_read(&options->server_args, options->engine_args.items,
	                        options->engine_args.count, error) &&
	       server_args_check_environment(environ, error);
}

void options_finish(struct options *options)
{
	words_finish(&options->server_args);
	json_decref(options->request_defaults);
}

void options_print_help(void)
{
	for (const struct flag *flag = flags; flag->name; flag++)
		flag_print_help(flag, stdout);
}
