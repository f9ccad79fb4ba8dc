/* kvyard-engine-llama: serves one model on a Unix socket, through a llama-server of its own. */
#include "base/host.h"
#include "base/log.h"
#include "base/net.h"
#include "base/text.h"
#include "base/units.h"
#include "engine/api.h"
#include "engine/devices.h"
#include "engine/hook_client.h"
#include "engine/self_test.h"
#include "engine/server.h"
#include "llama/locate.h"
#include "loop/pool.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <string.h>

#define EXIT_NOTICE (200 * MILLISECOND) /* between two signs of one end */

struct engine {
	struct loop *loop;
	struct model model;
	struct server server;
	struct hook *hook;
	kvy_client *client; /* NULL for no cache */
	bool answered, loaded;
	struct error error;
};

/* On a thread, while the loop reads the server's output. */
static void examine(void *context)
{
	struct engine *engine = context;
	struct model *model = &engine->model;

	engine->answered = server_await(&engine->server);
	engine->loaded = engine->answered && model_probe(model, engine->hook, &engine->error);
	if (!engine->loaded || model->gguf->task != GGUF_GENERATE)
		return;
	if (engine->hook && self_test(model, engine->hook, &model->no_reuse))
		model->hook = engine->hook;
	engine->loaded = warm_up(model, &engine->error);
}

static void on_examined(void *context)
{
	struct engine *engine = context;

	loop_stop(engine->loop);
}

static bool try_to_load(struct engine *engine)
{
	if (!server_start(&engine->server, &engine->model, engine->hook, &engine->error))
		return false;
	struct pool *examiner = pool_create(engine->loop, 1, 1);

	pool_submit(examiner, examine, on_examined, engine);
	loop_run(engine->loop);
	if (loop_was_signalled(engine->loop))
		server_stop(&engine->server);
	pool_destroy(examiner);
	if (!engine->loaded && !engine->server.exited)
		loop_run_for(engine->loop, EXIT_NOTICE);
	if (!engine->loaded && engine->server.exited)
		server_explain(&engine->server, &engine->error);
	return engine->loaded;
}

static void create_hook(struct engine *engine)
{
	struct model *model = &engine->model;
	char *library = llama_hook_locate(&model->no_reuse);

	hook_destroy(engine->hook);
	engine->hook =
		library ? hook_create(model->options->slots, model->plan.context, &model->no_reuse)
			: NULL;
	if (engine->hook)
		engine->hook->socket = model->socket;
	free(library);
}

/* Neither a template that the server cannot read nor the hook may cost the whole model. */
static bool load(struct engine *engine)
{
	struct model *model = &engine->model;
	const struct server *server = &engine->server;

	create_hook(engine);
	while (!try_to_load(engine) && !loop_was_signalled(engine->loop)) {
		if (server->blames_template && model->options->chat_template) {
			return fail_within(
				&engine->error,
				"--chat-template is neither valid Jinja nor a name such as "
				"chatml, llama3 or gemma");
		} else if (server->blames_template && model->has_template) {
			log_warn("the model's chat template is of no use: %s",
			         engine->error.message);
			model->has_template = false;
		} else if (engine->hook && (server->crashed || engine->answered)) {
			error_format(&model->no_reuse, "with the hook, %s", engine->error.message);
			hook_destroy(engine->hook);
			engine->hook = model->hook = NULL;
		} else {
			return fail_within(&engine->error, "cannot load %s", model->options->model);
		}
	}
	return true;
}

static void announce(const struct model *model)
{
	if (model->gguf->task == GGUF_GENERATE && !model->hook)
		log_warn("serving without the block store: %s", model->no_reuse.message);
	log_info("ready: %" PRIu64 " slots share %" PRIu64 " tokens, up to %" PRIu64
	         " a request, in about %s; llama-server %s",
	         model->options->slots, model->plan.kv_tokens, model->plan.context,
	         format_size(model->plan.bytes).text, model->build);
}

static bool serve(struct engine *engine)
{
	struct server *server = &engine->server;
	int listener = net_listen_unix(engine->model.options->socket, &engine->error);
	struct engine_api *api = listener < 0 ? NULL
	                                      : api_create(engine->loop, listener, &engine->model,
	                                                   engine->client, &engine->error);

	if (!api)
		return false;
	announce(&engine->model);
	server->serving = true;
	*server->complaint = '\0';
	if (!server->exited)
		loop_run(engine->loop);
	/* A signal to our group may end the server before we hear of it. */
	if (!loop_was_signalled(engine->loop))
		loop_run_for(engine->loop, EXIT_NOTICE);
	bool asked_to_stop = loop_was_signalled(engine->loop);
	server_explain(server, &engine->error);
	/* First, so that no thread goes on waiting for it. */
	server_stop(server);
	api_destroy(api);
	return asked_to_stop;
}

static bool open_cache(struct engine *engine, const char *url)
{
	kvy_status status = url ? kvy_open(url, NULL, &engine->client) : KVY_OK;

	return status == KVY_OK ||
	       fail(&engine->error, "--cache-url %s: %s", url, kvy_status_name(status));
}

/* The worker counts on its GPUs' memory, of which a build for CPUs has none. 0 chooses by RAM. */
static uint64_t find_allowance(struct engine *engine, const struct options *options)
{
	bool fits_ram = options->memory <= ram_measure("").available;

	return fits_ram || devices_include_gpu(engine->loop, engine->server.program)
	               ? options->memory
	               : 0;
}

static bool run(const struct options *options, struct error *error)
{
	struct engine engine = {.loop = loop_create()};

	curl_global_init(CURL_GLOBAL_DEFAULT);
	loop_stop_on_signals(engine.loop);
	bool succeeded =
		open_cache(&engine, options->cache_url) &&
		server_init(&engine.server, engine.loop, options, &engine.error) &&
		model_open(&engine.model, options, find_allowance(&engine, options), &engine.error);
	engine.model.socket = engine.server.socket;
	succeeded =
		succeeded && load(&engine) && (loop_was_signalled(engine.loop) || serve(&engine));
	*error = engine.error;
	server_finish(&engine.server);
	hook_destroy(engine.hook);
	model_finish(&engine.model);
	kvy_close(engine.client);
	loop_destroy(engine.loop);
	curl_global_cleanup();
	return succeeded;
}

int main(int argc, char **argv)
{
	struct options options = {0};
	struct error error;

	log_set_name("engine");
	bool succeeded = options_read(&options, argc, argv, &error);
	if (succeeded && options.help)
		options_print_help();
	else if (succeeded)
		succeeded =
			options.devices ? devices_print(&options, &error) : run(&options, &error);
	options_finish(&options);
	if (succeeded)
		return EXIT_SUCCESS;
	text_make_printable(error.message);
	fprintf(stderr, "%s\n", error.message);
	return EXIT_FAILURE;
}
