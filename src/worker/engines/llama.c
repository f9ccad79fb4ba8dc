/* The built-in engine: kvyard-engine-llama, with a Unix socket and a link to the block store. */
#include "base/text.h"
#include "http/reply.h"
#include "worker/engines/assignments.h"
#include "worker/engines/engine_ops.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static void add_option(struct words *argv, const char *option, char *value)
{
	words_add(argv, xstrdup(option));
	words_add(argv, value);
}

static void describe_model(struct words *argv, const Kvy__ModelSpec *model,
                           const struct staging *staged)
{
	add_option(argv, "--name", xstrdup(model->name));
	add_option(argv, "--model", xstrdup(staging_entry(staged, 0)));
	add_option(argv, "--revision", text_hex(model->revision.data, model->revision.len));
	for (size_t i = 0; i < model->n_adapters; i++) {
		if (model->adapters[i]->projector)
			add_option(argv, "--mmproj", xstrdup(staging_entry(staged, i + 1)));
		if (model->adapters[i]->companion)
			continue;
		add_option(argv, "--adapter", xstrdup(staging_entry(staged, i + 1)));
		add_option(argv, "--adapter-scale", xformat("%.9g", model->adapters[i]->scale));
	}
}

static void add_engine_options(struct words *argv, const Kvy__ModelSpec *model)
{
	if (model->context)
		add_option(argv, "--context", xformat("%u", model->context));
	if (model->slots)
		add_option(argv, "--slots", xformat("%u", model->slots));
	if (model->threads)
		add_option(argv, "--threads", xformat("%u", model->threads));
	if (*model->gpu_layers)
		add_option(argv, "--gpu-layers", xstrdup(model->gpu_layers));
	if (*model->chat_template)
		add_option(argv, "--chat-template", xstrdup(model->chat_template));
	for (size_t i = 0; i < model->n_engine_args; i++)
		words_add(argv, xformat("--engine-arg=%s", model->engine_args[i]));
	if (*model->cache_type)
		add_option(argv, "--cache-type", xstrdup(model->cache_type));
	if (model->no_projector)
		add_option(argv, "--mmproj", xstrdup("none"));
	if (*model->sampling)
		add_option(argv, "--sampling", xstrdup(model->sampling));
	if (model->allow_media_urls)
		words_add(argv, xstrdup("--allow-media-urls"));
}

/* The engine runs in another directory. Links stay, since a program may go by its name. */
static void name_llama_server(struct words *environment, const char *program)
{
	char *here = *program != '/' && strchr(program, '/') ? getcwd(NULL, 0) : NULL;

	assignments_set(environment, xformat("KVYARD_LLAMA_SERVER=%s%s%s", here ? here : "",
	                                     here ? "/" : "", program));
	free(here);
}

/* Not flags, which a program given as --engine may not know. */
static void add_variables(struct words *environment, const struct settings *settings,
                          const struct launch_order *order)
{
	assignments_set(environment, xformat("KVYARD_ENGINE_MEMORY=%" PRIu64, order->allowance));
	if (order->spec->own_context)
		assignments_set(environment, xstrdup("KVYARD_ENGINE_OWN_CONTEXT=1"));
	if (settings->llama_server && *settings->llama_server)
		name_llama_server(environment, settings->llama_server);
}

static bool prepare_launch(struct launch *launch, const struct launch_order *order,
                           struct error *error)
{
	struct launcher *launcher = order->launcher;
	struct words *argv = &launch->command.argv;
	unsigned number = ++launcher->launches;

	if (!order->staged || !staging_entry(order->staged, order->spec->n_adapters))
		return fail(error, "its manifest lacks the model or an adapter");
	int link = block_service_engine_link(order->blocks, error);
	if (link < 0)
		return false;
	launch->command.link = link;
	launch->command.directory = launcher->sockets;
	launch->url = xstrdup("http://engine");
	/* The directory's own path may be too long for a socket address. */
	launch->unix_socket = xformat("/proc/self/fd/%d/%u.sock", launcher->sockets_fd, number);
	launch->ready_path = xstrdup("/health");
	words_add(argv, xstrdup(launcher->builtin));
	add_option(argv, "--socket", xformat("%u.sock", number));
	add_option(argv, "--cache-url", xformat("fd://%d", CHILD_LINK_FD));
	describe_model(argv, order->spec, order->staged);
	add_engine_options(argv, order->spec);
	add_variables(&launch->command.environment, launcher->settings, order);
	return true;
}

static void finish(struct launch *launch)
{
	if (launch->unix_socket)
		launcher_remove_socket(launch->unix_socket);
}

/* Without a grant it answers all the same, with no cache. */
static void prepare_request(UNUSED const struct launch *launch, struct engine_request *request)
{
	const Kvy__InferRequest *message = request->message;

	words_add(&request->headers, xformat(HEADER_CALL ": %" PRIu64, request->call));
	if (message->prefill_only || message->split)
		words_add(&request->headers,
		          xformat(HEADER_SPLIT ": %s", message->watch_ticket   ? SPLIT_WARM
		                                       : message->prefill_only ? SPLIT_PREFILL
		                                                               : SPLIT_DECODE));
	if (!block_service_grant(request->blocks, message->tenant_id.data, message->domain,
	                         request->grant))
		return;
	words_add(&request->headers, xformat(HEADER_GRANT ": %s", request->grant));
	if (*message->domain)
		words_add(&request->headers, xformat(HEADER_DOMAIN ": %s", message->domain));
}

static bool read_prefill(struct http_call *call, Kvy__Prefill *prefill,
                         struct engine_restore *restore)
{
	char *text = (char *)http_call_header(call, HEADER_PREFILL);

	if (!text)
		return false;
	prefill->prompt_tokens = (uint32_t)strtoul(text, &text, 10);
	prefill->cached_tokens = (uint32_t)strtoul(text, &text, 10);
	prefill->age_ns = strtoull(text, &text, 10);
	prefill->queue_ns = strtoull(text, &text, 10);
	prefill->pull_ns = strtoull(text, &text, 10);
	prefill->prefill_ns = strtoull(text, &text, 10);
	restore->blocks = strtoul(text, &text, 10);
	text += strspn(text, " ");
	if (strncmp(text, "MISS_", strlen("MISS_")) == 0)
		text += strlen("MISS_");
	snprintf(restore->miss, sizeof(restore->miss), "%s", prefill->cached_tokens ? "" : text);
	text_lower(restore->miss);
	return true;
}

const struct engine_ops llama_engine_ops = {
	.has_no_own_cache = true,
	.launch = prepare_launch,
	.finish = finish,
	.prepare_request = prepare_request,
	.read_prefill = read_prefill,
	.read_report = engine_report_read,
};
